//! A report as HTML: a page that needs no other file, and a notebook's cell, which has no script.

mod chart;
mod flame;

use askama::Template;

use super::table::Column;
use super::text::{ESTIMATES, NO_LINES, PROCESS_TITLES};
use super::words::{printable, shortened, size};
use super::{Report, Row, Table};
use chart::Chart;
use flame::Flame;

#[derive(Template)]
#[template(path = "table.html")]
struct TableView<'a> {
    table: Table<'a>,
    /// Each with its highest value.
    columns: Vec<(&'static Column, u64)>,
}

impl<'a> TableView<'a> {
    fn new(table: Table<'a>) -> Self {
        let most = |column: &Column| table.rows.iter().map(|row| column.value(row)).max();
        let columns = table.columns().into_iter();
        let columns = columns.map(|column| (column, most(column).unwrap_or(0).max(1)));
        Self {
            columns: columns.collect(),
            table,
        }
    }
}

impl Row {
    fn heading(&self) -> String {
        match self.function.is_empty() {
            true => self._place.clone(),
            false => format!("{} in {}", self._place, printable(&self.function)),
        }
    }

    fn shown_file(&self) -> String {
        printable(&self.file)
    }

    fn shown_source(&self) -> String {
        shortened(&self.source, 400)
    }

    fn shown_callers(&self) -> impl Iterator<Item = String> {
        (self._callers.iter()).map(|(bytes, callers)| format!("{} {callers}", size(*bytes)))
    }
}

#[derive(Template)]
#[template(path = "report.html")]
struct ReportView<'a> {
    report: &'a Report,
    chart: Chart,
    /// Whether to leave room for the flame graph.
    is_page: bool,
    lines: TableView<'a>,
}

impl<'a> ReportView<'a> {
    fn new(report: &'a Report, is_page: bool) -> Self {
        let lines = match report.table(None) {
            table if is_page => TableView::new(table),
            table => TableView::new(table.notable()),
        };
        Self {
            report,
            chart: Chart::new(report),
            is_page,
            lines,
        }
    }
}

#[derive(Template)]
#[template(path = "cell.html")]
struct Cell {
    body: String,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    cell: String,
    flames: Vec<Flame>,
    columns: Vec<&'static Column>,
}

impl Page {
    const FLAME_SCRIPT: &str = include_str!("vendor/flamegraph.js");
    const FLAME_STYLE: &str = include_str!("vendor/flamegraph.css");
    const LICENSES: &str = include_str!("vendor/LICENSES.txt");
}

fn cell(body: impl Template) -> String {
    let body = body.to_string();
    Cell { body }.to_string()
}

impl Table<'_> {
    pub fn cell(self) -> String {
        cell(TableView::new(self))
    }
}

impl Report {
    pub fn cell(&self) -> String {
        cell(ReportView::new(self, false))
    }

    pub(super) fn page(&self) -> String {
        let name = self.parent().map(|parent| printable(&parent.name));
        let page = Page {
            title: format!("Memory of {}", name.unwrap_or_else(|| "Python".into())),
            cell: cell(ReportView::new(self, true)),
            flames: Flame::all(self),
            columns: self.table(None).columns(),
        };
        page.to_string()
    }
}
