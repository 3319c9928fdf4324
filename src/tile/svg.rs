//! A plan as a picture: an overview of its steps, and for each scatter and gather the cut of its output and
//! heat maps of its tiles.

use super::summary::{CYCLES_CAVEAT, abridged, bytes};
use super::{Plan, PlannedExtent, PlannedStep, PlannedTile};
use crate::canvas::{Canvas, LINE, MARGIN, Rectangle};
use crate::error::counted;

/// The picture has three panels side by side.
const PANEL: f64 = 250.0;
const GAP: f64 = 48.0;
const LEFT_PANEL: f64 = MARGIN;
const MIDDLE_PANEL: f64 = LEFT_PANEL + PANEL + GAP;
const RIGHT_PANEL: f64 = MIDDLE_PANEL + PANEL + GAP;
const WIDTH: f64 = RIGHT_PANEL + PANEL + MARGIN;

/// Of a longer plan, the costliest steps are shown.
const MOST_LISTED: usize = 200;
const MOST_DRAWN: usize = 64;

const DARK_BLUE: &str = "#4c78a8";
const LIGHT_BLUE: &str = "#b9d3ee";
const DARK_GREEN: &str = "#54a24b";
const LIGHT_GREEN: &str = "#c2e3bc";
const GREY: &str = "#e4e4e4";

/// A step, and its position in the plan.
struct Numbered<'a> {
    number: usize,
    step: &'a PlannedStep,
}

impl Plan {
    /// The plan as an SVG picture.
    pub fn to_svg(&self) -> String {
        let mut canvas = Canvas::new();
        canvas.heading(&self.heading());
        if self.is_for_ipu() {
            canvas.line(CYCLES_CAVEAT);
        }
        if self.steps.len() > 1 {
            self.draw_overview(&mut canvas);
        }
        let is_cut = |step: &PlannedStep| step.extent.is_some();
        match self.steps.iter().filter(|step| is_cut(step)).count() {
            0 => canvas.line("No step is a scatter or a gather, so nothing is cut."),
            1..=MOST_DRAWN => {}
            count => {
                canvas.line(&format!("Of {count} steps that are cut, the {MOST_DRAWN} costliest follow."))
            }
        }
        for numbered in self.costliest(MOST_DRAWN, is_cut) {
            self.draw_step(&mut canvas, numbered);
        }
        canvas.finish(WIDTH)
    }

    /// At most `most` of the `wanted` steps, in the plan's order.
    fn costliest(&self, most: usize, wanted: impl Fn(&PlannedStep) -> bool) -> Vec<Numbered<'_>> {
        let all = self.steps.iter().enumerate().map(|(number, step)| Numbered { number, step });
        let mut steps: Vec<Numbered> = all.filter(|numbered| wanted(numbered.step)).collect();
        let cost = |step: &PlannedStep| (step.likeliest_cycles().total(), step.output_bytes);
        steps.sort_by_key(|numbered| std::cmp::Reverse(cost(numbered.step)));
        steps.truncate(most);
        steps.sort_by_key(|numbered| numbered.number);
        steps
    }

    /// A row for each step, with bars for what it costs.
    fn draw_overview(&self, canvas: &mut Canvas) {
        const LONGEST_TITLE: usize = 38;
        let steps = self.costliest(MOST_LISTED, |_| true);
        canvas.y += LINE;
        match self.steps.len() {
            count @ ..=MOST_LISTED => canvas.heading(&format!("Overview of {count} steps")),
            count => canvas.heading(&format!("Overview of the {MOST_LISTED} costliest of {count} steps")),
        }
        for line in self.totals() {
            canvas.line(&line);
        }
        let charts = self.charts();
        canvas.y += 1.5 * LINE;
        for chart in &charts {
            canvas.label_from(chart.x, canvas.y, chart.title);
        }
        for Numbered { number, step } in steps {
            let title = format!("{number} {}: {}", step.kind, abridged(&step.nodes));
            canvas.line(&title.chars().take(LONGEST_TITLE).collect::<String>());
            for chart in &charts {
                chart.draw_bar(canvas, step);
            }
        }
    }

    fn charts(&self) -> [BarChart; 2] {
        let chart = |x, title, value: fn(&PlannedStep) -> u64, label| {
            let full = self.steps.iter().map(value).max().unwrap_or(0);
            BarChart { x, title, value, label, full }
        };
        if self.is_for_ipu() {
            [
                chart(MIDDLE_PANEL, "Estimated cycles", |step| step.likeliest_cycles().total(), digits),
                chart(RIGHT_PANEL, "Memory of the fullest tile", |step| step.worst_tile_bytes, bytes),
            ]
        } else {
            [
                chart(MIDDLE_PANEL, "Memory of the outputs", |step| step.output_bytes, bytes),
                chart(RIGHT_PANEL, "Tiles", |step| step.tiles.len() as u64, digits),
            ]
        }
    }

    fn draw_step(&self, canvas: &mut Canvas, Numbered { number, step }: Numbered) {
        let Some(extent) = step.extent else { return };
        canvas.y += LINE;
        canvas.heading(&format!("Step {number}, {}: {}", step.kind, abridged(&step.nodes)));
        for line in step.details(self.target.clock_hz) {
            canvas.line(&line);
        }
        canvas.y += 2.0 * LINE;
        if step.has_two_stages() {
            let table = Matrix { x: LEFT_PANEL, title: "Stage 1: cut of the table", rows: Rows::Slots };
            table.draw(canvas, step, extent);
            let output = Matrix { x: RIGHT_PANEL, title: "Stage 2: cut of the output", rows: Rows::Picked };
            output.draw(canvas, step, extent);
        } else {
            let rows = if step.kind == "gather" { Rows::Updates } else { Rows::Slots };
            Matrix { x: LEFT_PANEL, title: "Cut of the output", rows }.draw(canvas, step, extent);
        }

        let cells = if self.is_for_ipu() { self.target.tiles } else { step.tiles.len() };
        let memory = HeatMap {
            x: MIDDLE_PANEL,
            title: "Memory of each tile",
            values: step.tiles.iter().map(|tile| tile.bytes).collect(),
            full: step.worst_tile_bytes.max(self.target.tile_bytes as u64),
            label: bytes,
        };
        memory.draw(canvas, cells);
        let values: Vec<u64> = step.tiles.iter().filter_map(|tile| Some(tile.real_updates? as u64)).collect();
        if let Some(&full) = values.iter().max() {
            let title = "Real updates of each tile";
            HeatMap { x: RIGHT_PANEL, title, values, full, label: digits }.draw(canvas, cells);
        }
        canvas.y += PANEL + 2.5 * LINE;
    }
}

fn digits(count: u64) -> String {
    count.to_string()
}

struct BarChart {
    x: f64,
    title: &'static str,
    value: fn(&PlannedStep) -> u64,
    label: fn(u64) -> String,
    /// The value of the longest bar.
    full: u64,
}

impl BarChart {
    /// Beside the latest line of text.
    fn draw_bar(&self, canvas: &mut Canvas, step: &PlannedStep) {
        const LONGEST_BAR: f64 = PANEL - 70.0;
        const HEIGHT: f64 = 11.0;
        let value = (self.value)(step);
        if value == 0 {
            return;
        }
        let width = (LONGEST_BAR * share(value, self.full)).max(1.0);
        let colour = if step.extent.is_some() { DARK_BLUE } else { LIGHT_BLUE };
        canvas.fill(Rectangle { x: self.x, y: canvas.y - HEIGHT, width, height: HEIGHT }, colour);
        canvas.label_from(self.x + width + 6.0, canvas.y, &(self.label)(value));
    }
}

/// A tensor as a matrix: its rows down and its columns across, with a band for each part of the groups.
struct Matrix {
    x: f64,
    title: &'static str,
    rows: Rows,
}

/// The rows that a tile has of a [`Matrix`].
#[derive(Clone, Copy, PartialEq)]
enum Rows {
    Slots,
    Updates,
    /// Its share of its updates, for which it picks among the candidates in the second stage of a gather.
    Picked,
}

impl Rows {
    fn of(self, tile: &PlannedTile, extent: PlannedExtent) -> [usize; 2] {
        let [first, end] = tile.updates;
        let picked =
            |slot: usize| first + ((end - first) as f64 * share(slot as u64, extent.slots as u64)) as usize;
        match self {
            Rows::Slots => tile.slots,
            Rows::Updates => tile.updates,
            Rows::Picked => tile.slots.map(picked),
        }
    }
}

impl Matrix {
    fn draw(&self, canvas: &mut Canvas, step: &PlannedStep, extent: PlannedExtent) {
        let is_table = self.rows == Rows::Slots;
        let rows = if is_table { extent.slots } else { extent.updates };
        let rows_of = |tile: &PlannedTile| self.rows.of(tile, extent);
        let is_grid = step.split.is_some();
        let is_shown = |tile: &&PlannedTile| {
            let [first_update, _] = tile.updates;
            let [first_group, _] = tile.groups;
            (!is_table || first_update == 0) && (is_grid || first_group == 0)
        };
        let tiles: Vec<&PlannedTile> = step.tiles.iter().filter(is_shown).collect();
        let bands = Starts::of(tiles.iter().map(|tile| tile.groups));
        let row_parts = Starts::of(tiles.iter().map(|tile| rows_of(tile)));
        let column_parts = Starts::of(tiles.iter().map(|tile| tile.columns));
        let band_height = PANEL / bands.0.len() as f64;

        let top = canvas.y;
        canvas.label_from(self.x, top - 8.0, self.title);
        for tile in tiles {
            let band = bands.part(tile.groups);
            let is_dark = (row_parts.part(rows_of(tile)) + column_parts.part(tile.columns)).is_multiple_of(2);
            let colour = match (band.is_multiple_of(2), is_dark) {
                (true, true) => DARK_BLUE,
                (true, false) => LIGHT_BLUE,
                (false, true) => DARK_GREEN,
                (false, false) => LIGHT_GREEN,
            };
            let [upper, lower] = rows_of(tile).map(|row| band_height * share(row as u64, rows as u64));
            let [left, right] =
                tile.columns.map(|column| PANEL * share(column as u64, extent.columns as u64));
            let y = top + band as f64 * band_height + upper;
            canvas
                .fill(Rectangle { x: self.x + left, y, width: right - left, height: lower - upper }, colour);
        }

        let rows = counted(rows, if is_table { "slot" } else { "update" });
        let down = match extent.groups {
            ..=1 => format!("down: {rows}"),
            groups if is_grid => format!("down: {groups} groups of {rows}"),
            _ => format!("down: the first group's {rows}"),
        };
        canvas.label_from(self.x, top + PANEL + LINE, &down);
        canvas.label_from(
            self.x,
            top + PANEL + 2.0 * LINE,
            &format!("across: {}", counted(extent.columns, "column")),
        );
    }
}

/// Where the parts of one dimension begin, in order.
struct Starts(Vec<usize>);

impl Starts {
    fn of(ranges: impl Iterator<Item = [usize; 2]>) -> Starts {
        let mut starts: Vec<usize> = ranges.map(|[start, _]| start).collect();
        starts.sort_unstable();
        starts.dedup();
        Starts(starts)
    }

    fn part(&self, [start, _]: [usize; 2]) -> usize {
        self.0.partition_point(|&earlier| earlier < start)
    }
}

struct HeatMap {
    x: f64,
    title: &'static str,
    values: Vec<u64>,
    /// The value of the darkest colour.
    full: u64,
    label: fn(u64) -> String,
}

impl HeatMap {
    /// A cell for each tile, row by row. Those without a value are idle.
    fn draw(&self, canvas: &mut Canvas, cells: usize) {
        let top = canvas.y;
        let note = if cells > self.values.len() { " (grey: idle)" } else { "" };
        canvas.label_from(self.x, top - 8.0, &format!("{}{note}", self.title));
        let across = ((cells as f64).sqrt().ceil() as usize).max(1);
        let pitch = PANEL / across as f64;
        for cell in 0..cells {
            let colour = match self.values.get(cell) {
                Some(&value) => heat(share(value, self.full)),
                None => GREY.to_owned(),
            };
            let x = self.x + (cell % across) as f64 * pitch;
            let y = top + (cell / across) as f64 * pitch;
            canvas.fill(Rectangle { x, y, width: 0.9 * pitch, height: 0.9 * pitch }, &colour);
        }
        self.draw_legend(canvas, top + PANEL);
    }

    fn draw_legend(&self, canvas: &mut Canvas, top: f64) {
        const SHADES: u64 = 25;
        let width = PANEL / SHADES as f64;
        for shade in 0..SHADES {
            let x = self.x + shade as f64 * width;
            canvas.fill(Rectangle { x, y: top + 8.0, width, height: 10.0 }, &heat(share(shade, SHADES - 1)));
        }
        canvas.label_from(self.x, top + 2.0 * LINE, &(self.label)(0));
        canvas.label_to(self.x + PANEL, top + 2.0 * LINE, &(self.label)(self.full));
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The colour of a level from 0 to 1.
fn heat(level: f64) -> String {
    const PALE_YELLOW: [f64; 3] = [255.0, 243.0, 176.0];
    const ORANGE: [f64; 3] = [245.0, 133.0, 24.0];
    const DARK_RED: [f64; 3] = [128.0, 0.0, 38.0];
    if level < 0.5 {
        blend(PALE_YELLOW, ORANGE, 2.0 * level)
    } else {
        blend(ORANGE, DARK_RED, 2.0 * level - 1.0)
    }
}

fn blend(from: [f64; 3], to: [f64; 3], share: f64) -> String {
    let mut colour = "#".to_owned();
    for (from, to) in from.into_iter().zip(to) {
        let channel = (from + share * (to - from)) as u8;
        colour += &format!("{channel:02x}");
    }
    colour
}
