//! An SVG picture that grows downward.

pub(crate) const MARGIN: f64 = 24.0;
/// The height of a line of text.
pub(crate) const LINE: f64 = 18.0;

pub(crate) struct Canvas {
    body: String,
    /// How far down it is drawn.
    pub y: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Rectangle {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub x: f64,
    pub y: f64,
}

impl Canvas {
    pub fn new() -> Canvas {
        Canvas { body: String::new(), y: MARGIN }
    }

    pub fn heading(&mut self, text: &str) {
        self.y += LINE;
        self.text(MARGIN, self.y, r#"font-weight="bold""#, text);
    }

    pub fn line(&mut self, text: &str) {
        self.y += LINE;
        self.text(MARGIN, self.y, r#"font-weight="normal""#, text);
    }

    pub fn label_from(&mut self, left: f64, y: f64, text: &str) {
        self.text(left, y, r##"fill="#444""##, text);
    }

    pub fn label_to(&mut self, right: f64, y: f64, text: &str) {
        self.text(right, y, r##"text-anchor="end" fill="#444""##, text);
    }

    pub fn fill(&mut self, rectangle: Rectangle, colour: &str) {
        let Rectangle { x, y, width, height } = rectangle;
        self.body += &format!(
            r#"<rect x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}" fill="{colour}"/>"#
        );
        self.body.push('\n');
    }

    /// It bulges to the left by so much, and arrives horizontally.
    pub fn arrow(&mut self, from: Point, to: Point, bulge: f64) {
        let back = if from.x - bulge < to.x { -7.0 } else { 7.0 };
        let Point { x, y } = to;
        let curve =
            format!("M{} {} C{} {} {} {y} {x} {y}", from.x, from.y, from.x - bulge, from.y, x - bulge);
        self.body += &format!(r##"<path d="{curve}" fill="none" stroke="#777"/>"##);
        self.body += &format!(r##"<path d="M{x} {y} l{back} -3.5 v7 z" fill="#777"/>"##);
        self.body.push('\n');
    }

    pub fn finish(self, width: f64) -> String {
        let height = self.y + MARGIN;
        let size = format!(r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}""#);
        let font = r#"font-family="sans-serif" font-size="13""#;
        let opening = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>"#);
        let background = r#"<rect width="100%" height="100%" fill="white"/>"#;
        format!("{opening}\n{background}\n{}</svg>\n", self.body)
    }

    fn text(&mut self, x: f64, y: f64, style: &str, text: &str) {
        self.body += &format!(r#"<text x="{x}" y="{y}" {style}>{}</text>"#, escape(text));
        self.body.push('\n');
    }
}

/// Names are the user's text, and XML cannot hold every character even as an entity.
fn escape(text: &str) -> String {
    let is_forbidden =
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    text.replace(is_forbidden, "\u{fffd}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
