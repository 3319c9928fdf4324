//! Ops of a user's own, in a registry that is passed by value.

use strew::Operand::Input;
use strew::{Code, CustomOp, Fragment, Graph, LoweredProgram, Options, Registry, Result, Site, Tensor, Type};

use crate::support::*;

/// An op of one input, whose output should have that input's type.
struct Unary {
    definition: String,
    rule: Rule,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// `x * x`, by an expansion.
    Square,
    SquareWithDerivedGradient,
    /// An expansion of another shape than the input's.
    Doubled,
    /// A kernel that reverses the elements.
    Reverse,
    /// A kernel that leaves out an element.
    Shorten,
}

impl CustomOp for Unary {
    fn definition(&self) -> &str {
        &self.definition
    }

    fn infer(&self, site: &Site) -> Result<Vec<Type>> {
        Ok(site.input(0).cloned().into_iter().collect())
    }

    fn lower(&self, _: &Site, f: &Fragment) -> Result<()> {
        match self.rule {
            Rule::Square | Rule::SquareWithDerivedGradient => f.result(0, f.add("Mul", [Input(0), Input(0)])),
            Rule::Doubled => {
                f.result(0, f.add(strew::Op::new("Concat").with("axis", 0), [Input(0), Input(0)]))
            }
            Rule::Reverse | Rule::Shorten => {}
        }
        Ok(())
    }

    fn compute(&self, _: &Site, inputs: &[Tensor]) -> Result<Vec<Tensor<'static>>> {
        let mut elements = inputs[0].as_slice::<f64>()?.to_vec();
        elements.reverse();
        if self.rule == Rule::Shorten {
            elements.pop();
        }
        Ok(vec![elements.into()])
    }

    fn derives_gradient(&self) -> bool {
        self.rule == Rule::SquareWithDerivedGradient
    }
}

fn registry_of(name: &str, rule: Rule) -> Registry {
    let definition = format!(
        r#"{{"name": "{name}", "doc": "", "inputs": [{{"name": "x"}}], "outputs": [{{"name": "y"}}]}}"#
    );
    let mut registry = Registry::new();
    registry.register(Unary { definition, rule }).unwrap();
    registry
}

fn text_of(op: &str) -> String {
    let node = format!(r#"{{"op": "{op}", "inputs": ["x"], "outputs": ["y"]}}"#);
    format!(
        r#"{{"inputs": {{"x": {{"dtype": "f64", "shape": ["n"]}}}}, "nodes": [{node}], "outputs": ["y"]}}"#
    )
}

fn graph_of(name: &str, rule: Rule) -> Graph {
    registry_of(name, rule).graph_from_json(&text_of(name)).unwrap()
}

fn x() -> [(&'static str, Tensor<'static>); 1] {
    [("x", vec![1f64, -2.0, 3.0].into())]
}

fn run(graph: &Graph, options: &Options) -> Result<Vec<f64>> {
    Ok(values(graph.compile(options)?.run(x())?.get("y")?))
}

#[test]
fn a_registry_is_known_to_its_own_graphs_alone_and_shadows_a_built_in_op() {
    assert_eq!(run(&graph_of("Mine", Rule::Square), &Options::default()).unwrap(), [1.0, 4.0, 9.0]);
    assert_fails(Graph::from_json(&text_of("Mine")), Code::UnknownOp, &["`Mine`"]);
    assert_eq!(run(&graph_of("Neg", Rule::Square), &Options::default()).unwrap(), [1.0, 4.0, 9.0]);
    assert_eq!(
        run(&Graph::from_json(&text_of("Neg")).unwrap(), &Options::default()).unwrap(),
        [-1.0, 2.0, -3.0]
    );
}

#[test]
fn a_gradient_is_derived_only_on_request() {
    assert_fails(graph_of("Mine", Rule::Square).grad(&[]), Code::NotDifferentiable, &["Mine"]);
    graph_of("Mine", Rule::SquareWithDerivedGradient).check_gradients(&x(), 1e-6).unwrap();
}

#[test]
fn a_kernel_runs_under_every_back_end_and_in_a_program_file() {
    let graph = graph_of("Mine", Rule::Reverse);
    for options in [Options::default(), reference()] {
        assert_eq!(run(&graph, &options).unwrap(), [3.0, -2.0, 1.0]);
    }
    let text = graph.compile(&Options::default()).unwrap().lower(&[("n", 3)]).unwrap().to_json();
    let program = registry_of("Mine", Rule::Reverse).program_from_json(&text).unwrap();
    assert_eq!(values(program.run(x()).unwrap().get("y").unwrap()), [3.0, -2.0, 1.0]);
    assert_fails(LoweredProgram::from_json(&text), Code::UnknownOp, &["`Mine`"]);
}

#[test]
fn expansions_and_kernels_are_held_to_the_inferred_types() {
    assert_fails(
        run(&graph_of("Mine", Rule::Doubled), &Options::default()),
        Code::Shape,
        &["f64[6]", "f64[3]"],
    );
    assert_fails(
        run(&graph_of("Mine", Rule::Shorten), &Options::default()),
        Code::Shape,
        &["f64[2]", "f64[3]"],
    );
}
