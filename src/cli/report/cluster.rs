//! The report of `fairshard show`. The template escapes everything but the style sheets.

mod map;
mod palette;
mod schedule;

use std::time::Duration;

use askama::Template;

use self::map::Map;
use self::palette::Palette;
use self::schedule::Schedule;
use super::page::STYLE;
use crate::show::{Listing, Overview, headline, listings};

#[derive(Template)]
#[template(path = "cluster.html")]
struct Html<'a> {
    name: &'a str,
    lead: String,
    /// After how many seconds a browser is to load it again.
    refresh: Option<u64>,
    palette: Palette,
    map: Map,
    schedule: Schedule,
    listings: Vec<Listing>,
}

impl Html<'_> {
    const STYLES: [&'static str; 2] = [STYLE, include_str!("../../../templates/cluster.css")];
}

/// A table has at most `rows` rows. With `refresh`, the page reloads itself so often.
pub fn cluster(name: &str, overview: &Overview, rows: usize, refresh: Option<Duration>) -> String {
    let palette = Palette::new(overview);
    Html {
        name,
        lead: headline(overview),
        refresh: refresh.map(|interval| interval.as_secs().max(1)),
        map: Map::new(overview, &palette),
        schedule: Schedule::new(overview, &palette, rows),
        listings: listings(overview, rows),
        palette,
    }
    .to_string()
}
