//! A graph as a picture. Its values and nodes stand in one column, with curves for what reads what. To the right of
//! each node stand its grad ops, with a labelled arrow for each entry of their mappers.

use std::collections::HashMap;

use super::listing::{attributes, typed_outputs};
use crate::canvas::{Canvas, LINE, MARGIN, Point, Rectangle};
use crate::ir::{Graph, MappedOp, NodeRef, Operand, ValueId};

const CURVES: f64 = 110.0;
const BOX: f64 = 330.0;
const ARROWS: f64 = 400.0;
const GRAD_BOX: f64 = 220.0;
const LEFT: f64 = MARGIN + CURVES;
const GRAD_LEFT: f64 = LEFT + BOX + ARROWS;
const PADDING: f64 = 8.0;
const GAP: f64 = 14.0;
/// What a character takes at the most, but for a few.
const CHARACTER: f64 = 7.4;

/// Of a larger graph, the beginning is drawn.
const MOST_BOXES: usize = 200;
const MOST_LINES: usize = 12;
const MOST_GRAD_OPS: usize = 8;

const GIVEN: &str = "#eeeeee";
const FORWARD: &str = "#dbe8f6";
const BACKWARD: &str = "#fde6cf";

impl Graph {
    /// The graph as an SVG picture, with the mappers of its grad ops as labelled arrows.
    pub fn to_svg(&self) -> String {
        let mut picture = Picture { graph: self, canvas: Canvas::new(), sources: HashMap::new() };
        let inputs = self.inputs.iter().map(|input| ("input", input.value));
        let given: Vec<(&str, ValueId)> =
            inputs.chain(self.constants().map(|(value, _)| ("constant", value))).collect();
        for &(role, value) in given.iter().take(MOST_BOXES) {
            picture.draw_given(role, value);
        }
        picture.note_left_out(given.len(), "inputs and constants");
        self.nodes().take(MOST_BOXES).for_each(|node| picture.draw_node(node));
        picture.note_left_out(self.nodes.len(), "nodes");
        let outputs: Vec<&str> = self.outputs().map(|(name, _)| name).collect();
        let top = picture.canvas.y;
        picture.draw_curves(self.outputs.iter().copied(), top);
        picture.draw_box(LEFT, BOX, &[format!("return {}", outputs.join(", "))], 0.0, GIVEN);
        picture.canvas.finish(GRAD_LEFT + GRAD_BOX + MARGIN)
    }
}

struct Picture<'g> {
    graph: &'g Graph,
    canvas: Canvas,
    /// The height at which each value leaves its box.
    sources: HashMap<ValueId, f64>,
}

/// An arrow between a node and one of its grad ops.
struct Arrow {
    label: String,
    points_back: bool,
}

impl Picture<'_> {
    fn draw_given(&mut self, role: &str, value: ValueId) {
        self.sources.insert(value, self.canvas.y + LINE);
        let line = format!("{role} {}: {}", self.graph.name(value), self.graph.ty(value));
        self.draw_box(LEFT, BOX, &[line], 0.0, GIVEN);
    }

    fn note_left_out(&mut self, count: usize, what: &str) {
        if count > MOST_BOXES {
            self.draw_box(LEFT, BOX, &[format!("and {} more {what}", count - MOST_BOXES)], 0.0, GIVEN);
        }
    }

    fn draw_node(&mut self, node: NodeRef) {
        let top = self.canvas.y;
        self.draw_curves(node.node.present_inputs(), top);
        let grad_ops = node.grad_ops().unwrap_or_default();
        for (position, grad_op) in grad_ops.iter().enumerate().take(MOST_GRAD_OPS) {
            self.draw_grad_op(node, &grad_ops, position, grad_op);
        }
        if grad_ops.len() > MOST_GRAD_OPS {
            self.draw_box(
                GRAD_LEFT,
                GRAD_BOX,
                &[format!("and {} more", grad_ops.len() - MOST_GRAD_OPS)],
                0.0,
                BACKWARD,
            );
        }
        let height = std::mem::replace(&mut self.canvas.y, top) - top - GAP;
        let mut lines = vec![format!("{} {}", node.op().name(), node.name())];
        lines.extend(typed_outputs(node).into_iter().map(|output| format!("\u{2192} {output}")));
        lines.extend(attributes(node.op()));
        self.draw_box(LEFT, BOX, &lines, height, FORWARD);
        let bottom = self.canvas.y - GAP - PADDING;
        self.sources.extend(node.node.outputs.iter().map(|&output| (output, bottom)));
    }

    fn draw_grad_op(&mut self, node: NodeRef, all: &[MappedOp], position: usize, grad_op: &MappedOp) {
        let arrows = arrows(node, all, grad_op);
        let top = self.canvas.y;
        for (row, Arrow { label, points_back }) in (1..).zip(&arrows) {
            let y = top + f64::from(row) * (LINE + 4.0);
            let mut ends = [Point { x: LEFT + BOX, y }, Point { x: GRAD_LEFT, y }];
            if *points_back {
                ends.reverse();
            }
            self.canvas.arrow(ends[0], ends[1], 0.0);
            self.canvas.label_from(
                LEFT + BOX + 2.0 * PADDING,
                y - 4.0,
                &shortened(label, ARROWS - 4.0 * PADDING),
            );
        }
        let height = arrows.len() as f64 * (LINE + 4.0) + PADDING;
        self.draw_box(
            GRAD_LEFT,
            GRAD_BOX,
            &[format!("{position}: {}", grad_op.op().name())],
            height,
            BACKWARD,
        );
    }

    /// From the boxes of some values to the box that begins at `top`.
    fn draw_curves(&mut self, values: impl Iterator<Item = ValueId>, top: f64) {
        for from in values.filter_map(|value| self.sources.get(&value).copied()).take(MOST_LINES) {
            let to = top + 2.0 * PADDING;
            let bulge = (20.0 + (to - from) / 5.0).min(CURVES);
            self.canvas.arrow(Point { x: LEFT, y: from }, Point { x: LEFT, y: to }, bulge);
        }
    }

    fn draw_box(&mut self, x: f64, width: f64, lines: &[String], least_height: f64, colour: &str) {
        let lines = &lines[..lines.len().min(MOST_LINES)];
        let y = self.canvas.y;
        let height = least_height.max(lines.len() as f64 * LINE + PADDING);
        self.canvas.fill(Rectangle { x, y, width, height }, colour);
        for (row, line) in (1..).zip(lines) {
            self.canvas.label_from(
                x + PADDING,
                y + f64::from(row) * LINE,
                &shortened(line, width - 2.0 * PADDING),
            );
        }
        self.canvas.y += height + GAP;
    }
}

fn arrows(node: NodeRef, all: &[MappedOp], grad_op: &MappedOp) -> Vec<Arrow> {
    let (inputs, outputs) = (node.inputs(), node.outputs());
    let name = |names: &[Option<&str>], position: usize| {
        names.get(position).copied().flatten().unwrap_or("_").to_owned()
    };
    let mut arrows = Vec::new();
    for (slot, operand) in grad_op.input_mapper().iter().enumerate().take(MOST_LINES) {
        let source = match *operand {
            Operand::Input(position) => format!("input {position}, {}", name(&inputs, position)),
            Operand::Output(position) => format!("output {position}, {}", name(&outputs, position)),
            Operand::OutputGrad(position) => {
                format!("the gradient of output {position}, {}", name(&outputs, position))
            }
            Operand::Local { op, output } => format!("output {output} of {op}: {}", all[op].op().name()),
            Operand::Absent => continue,
        };
        arrows.push(Arrow { label: format!("slot {slot} takes {source}"), points_back: false });
    }
    for (output, input) in grad_op.output_map().iter().enumerate().take(MOST_LINES) {
        let label = |&input: &usize| {
            format!("output {output} is the gradient of input {input}, {}", name(&inputs, input))
        };
        arrows.extend(input.iter().map(|input| Arrow { label: label(input), points_back: true }));
    }
    arrows
}

fn shortened(text: &str, width: f64) -> String {
    let most = (width / CHARACTER) as usize;
    match text.chars().count() <= most {
        true => text.to_owned(),
        false => text.chars().take(most - 1).chain(['\u{2026}']).collect(),
    }
}
