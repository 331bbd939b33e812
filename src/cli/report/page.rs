//! The page around the charts. The template escapes everything but the SVG and the style sheet.

use std::fmt;

use askama::Template;

use super::Table;
use super::chart::Colour;

pub const STYLE: &str = include_str!("page.css");

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ page.title }}</title>
<style>{{ self::STYLE|safe }}</style>
</head>
<body>
<h1>{{ page.title }}</h1>
<p>{{ page.lead }}</p>
{% for table in tables %}<div class="table"><table>
<tr>{% for cell in table.header %}<th scope="col">{{ cell }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></div>
{% endfor %}
{% for note in page.notes %}<p class="note">{{ note }}</p>
{% endfor %}
{% for section in page.sections %}<section>
<h2>{{ section.heading }}</h2>
<p class="note">{{ section.about }}</p>
<ul class="legend">{% for (colour, name) in section.legend %}
<li><i style="background:{{ colour.css() }}"></i><bdi>{{ name }}</bdi></li>{% endfor %}</ul>
<div class="figures">{% for figure in section.figures %}
<figure><figcaption>{{ figure.caption }}</figcaption>
<div role="img" aria-label="{{ section.heading }} {{ figure.caption }}">{{ figure.svg|safe }}</div></figure>
{% endfor %}</div>
</section>
{% endfor %}</body>
</html>
"#
)]
struct Html<'a> {
    page: &'a Page,
    tables: Vec<&'a Table>,
}

pub struct Page {
    pub title: String,
    pub lead: String,
    pub table: Table,
    pub notes: Vec<String>,
    pub sections: Vec<Section>,
}

impl Page {
    /// The page, with another table under its own.
    pub fn with_table(&self, second: &Table) -> String {
        Html { page: self, tables: vec![&self.table, second] }.to_string()
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Html { page: self, tables: vec![&self.table] }.fmt(f)
    }
}

pub struct Section {
    pub heading: &'static str,
    /// How to read it.
    pub about: String,
    pub legend: Vec<(Colour, String)>,
    pub figures: Vec<Figure>,
}

pub struct Figure {
    pub caption: String,
    pub svg: String,
}
