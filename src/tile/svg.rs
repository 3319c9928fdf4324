//! A plan as a picture: for each scatter and gather, the cut of its output and heat maps of its tiles.

use super::summary::{CYCLES_CAVEAT, abridged, bytes};
use super::{Plan, PlannedExtent, PlannedStep, PlannedTile};

const MARGIN: f64 = 24.0;
const PANEL: f64 = 250.0;
const GAP: f64 = 48.0;
const LINE: f64 = 18.0;
const WIDTH: f64 = 2.0 * MARGIN + 3.0 * PANEL + 2.0 * GAP;

impl Plan {
    /// The plan as an SVG picture.
    pub fn to_svg(&self) -> String {
        let mut canvas = Canvas { body: String::new(), y: MARGIN };
        let target = &self.target;
        canvas.line(
            &format!("{}: {} tiles of {}", target.name, target.tiles, bytes(target.tile_bytes as u64)),
            true,
        );
        if target.clock_hz.is_some() {
            canvas.line(CYCLES_CAVEAT, false);
        }
        if self.steps.iter().all(|step| step.tiles.is_empty()) {
            canvas.line("No step is a scatter or a gather, so nothing is cut.", false);
        }
        for (number, step) in self.steps.iter().enumerate() {
            let Some(extent) = step.extent else { continue };
            canvas.y += LINE;
            canvas.line(&format!("Step {number}, {}: {}", step.kind, abridged(&step.nodes)), true);
            step.details(target.clock_hz).iter().for_each(|line| canvas.line(line, false));
            canvas.y += 2.0 * LINE;
            canvas.cut(step, extent);
            let cells = if target.clock_hz.is_some() { target.tiles } else { step.tiles.len() };
            let memory: Vec<u64> = step.tiles.iter().map(|tile| tile.bytes).collect();
            canvas.heat_map(
                1,
                "Memory of each tile",
                &memory,
                cells,
                step.worst_tile_bytes.max(target.tile_bytes as u64),
                bytes,
            );
            let real: Vec<u64> =
                step.tiles.iter().filter_map(|tile| Some(tile.real_updates? as u64)).collect();
            if let Some(&most) = real.iter().max() {
                canvas
                    .heat_map(2, "Real updates of each tile", &real, cells, most, |count| count.to_string());
            }
            canvas.y += PANEL + 2.5 * LINE;
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
             font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
            canvas.body,
            height = canvas.y + MARGIN,
        )
    }
}

struct Canvas {
    body: String,
    y: f64,
}

impl Canvas {
    /// The output as a matrix: its groups and rows down, its columns across.
    fn cut(&mut self, step: &PlannedStep, extent: PlannedExtent) {
        let gathers = step.kind == "gather";
        let (rows, row_name) = if gathers { (extent.updates, "updates") } else { (extent.slots, "slots") };
        self.text(MARGIN, self.y - 8.0, "start", "Cut of the output");
        let groups = step.split.map_or(1, |split| split.groups) as f64;
        let first_run = |tile: &&PlannedTile| gathers || tile.updates[0] == 0;
        let mut starts: [Vec<usize>; 3] = Default::default();
        for tile in step.tiles.iter().filter(first_run) {
            let ranges = [tile.groups, if gathers { tile.updates } else { tile.slots }, tile.columns];
            // Tiles come in order, so each dimension's parts are numbered as they first appear.
            let [group, row, column] = [0, 1, 2].map(|at| {
                starts[at].binary_search(&ranges[at][0]).unwrap_or_else(|part| {
                    starts[at].push(ranges[at][0]);
                    part
                })
            });
            let [top, bottom] =
                ranges[1].map(|at| (group as f64 + at as f64 / rows.max(1) as f64) / groups * PANEL);
            let [left, right] = ranges[2].map(|at| at as f64 / extent.columns.max(1) as f64 * PANEL);
            let fill = [["#4c78a8", "#b9d3ee"], ["#54a24b", "#c2e3bc"]][group % 2][(row + column) % 2];
            self.rectangle([MARGIN + left, self.y + top, right - left, bottom - top], fill);
        }
        let groups = if extent.groups > 1 { format!("{} groups of ", extent.groups) } else { String::new() };
        self.text(MARGIN, self.y + PANEL + LINE, "start", &format!("down: {groups}{rows} {row_name}"));
        self.text(
            MARGIN,
            self.y + PANEL + 2.0 * LINE,
            "start",
            &format!("across: {} columns", extent.columns),
        );
    }

    /// One cell for each of `cells` tiles, row by row. Those without a value are idle.
    fn heat_map(
        &mut self,
        panel: usize,
        title: &str,
        values: &[u64],
        cells: usize,
        full: u64,
        label: fn(u64) -> String,
    ) {
        const SHADES: usize = 25;
        let x = MARGIN + panel as f64 * (PANEL + GAP);
        let y = self.y;
        self.text(
            x,
            y - 8.0,
            "start",
            &if cells > values.len() { format!("{title} (grey: idle)") } else { title.to_owned() },
        );
        let across = (cells as f64).sqrt().ceil().max(1.0);
        let side = PANEL / across;
        for cell in 0..cells {
            let fill = values
                .get(cell)
                .map_or("#e4e4e4".to_owned(), |&value| heat(value as f64 / full.max(1) as f64));
            let column = cell as f64 % across;
            let row = (cell as f64 / across).floor();
            self.rectangle([x + column * side, y + row * side, side * 0.9, side * 0.9], &fill);
        }
        for shade in 0..SHADES {
            let width = PANEL / SHADES as f64;
            self.rectangle(
                [x + shade as f64 * width, y + PANEL + 8.0, width, 10.0],
                &heat(shade as f64 / (SHADES - 1) as f64),
            );
        }
        self.text(x, y + PANEL + 2.0 * LINE, "start", &label(0));
        self.text(x + PANEL, y + PANEL + 2.0 * LINE, "end", &label(full));
    }

    fn line(&mut self, text: &str, bold: bool) {
        self.y += LINE;
        let weight = if bold { "bold" } else { "normal" };
        self.body += &format!(
            "<text x=\"{MARGIN}\" y=\"{}\" font-weight=\"{weight}\">{}</text>\n",
            self.y,
            escape(text)
        );
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        self.body += &format!(
            "<text x=\"{x}\" y=\"{y}\" text-anchor=\"{anchor}\" fill=\"#444\">{}</text>\n",
            escape(text)
        );
    }

    fn rectangle(&mut self, [x, y, width, height]: [f64; 4], fill: &str) {
        self.body += &format!(
            "<rect x=\"{x:.2}\" y=\"{y:.2}\" width=\"{width:.2}\" height=\"{height:.2}\" fill=\"{fill}\"/>\n"
        );
    }
}

/// From pale yellow at 0, through orange, to dark red at 1.
fn heat(level: f64) -> String {
    const STOPS: [[f64; 3]; 3] = [[255.0, 243.0, 176.0], [245.0, 133.0, 24.0], [128.0, 0.0, 38.0]];
    let (from, share) = if level < 0.5 { (0, 2.0 * level) } else { (1, 2.0 * level.min(1.0) - 1.0) };
    let [red, green, blue] =
        [0, 1, 2].map(|at| (STOPS[from][at] + share * (STOPS[from + 1][at] - STOPS[from][at])) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Names are the user's text, and XML cannot hold every character even as an entity.
fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
