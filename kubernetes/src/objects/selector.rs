//! Label selectors as `kubectl --selector` takes them.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

/// Reads a selector such as `pool=gpu,model in (a100,h100),!retired`.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    let mut is_in_set = false;
    let clauses = text.split(|c| {
        is_in_set = (is_in_set || c == '(') && c != ')';
        c == ',' && !is_in_set
    });
    clauses
        .map(|clause| {
            expression(clause.trim()).ok_or_else(|| {
                format!(
                    "{clause:?} is none of key, !key, key=a, key!=a, key in (a,b), key notin (a,b)"
                )
            })
        })
        .collect()
}

fn expression(clause: &str) -> Option<Expression> {
    if let Some((head, set)) = clause.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let values = set.split(',').map(word).collect::<Option<BTreeSet<_>>>()?;
        return match head.trim().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, value)) = clause.split_once("!=") {
        Expression::NotEqual(key(name)?, word(value)?)
    } else if let Some((name, value)) = clause.split_once("==").or(clause.split_once('=')) {
        Expression::Equal(key(name)?, word(value)?)
    } else if let Some(name) = clause.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(clause)?)
    })
}

fn key(text: &str) -> Option<String> {
    word(text).filter(|key| !key.is_empty())
}

fn word(text: &str) -> Option<String> {
    let text = text.trim();
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)).then(|| text.into())
}
