//! Registers an op of one's own, checks its gradient rule, and runs it.
//!
//! `cargo run --example custom_op`

use strew::Operand::{Input, Output, OutputGrad};
use strew::ndarray::array;
use strew::{Code, CustomOp, Error, Fragment, GraphBuilder, Op, Options, Result, Site, Type};

/// `log(1 + exp(beta x)) / beta`
struct Softplus;

impl Softplus {
    fn beta(site: &Site) -> f64 {
        site.attribute("beta").and_then(|beta| beta.as_f64()).unwrap_or_default()
    }

    fn input<'a>(site: &Site<'a>) -> Result<&'a Type> {
        site.input(0).ok_or_else(|| Error::new(Code::Arity, "Softplus needs an input"))
    }
}

impl CustomOp for Softplus {
    fn definition(&self) -> &str {
        r#"{
            "name": "example.Softplus",
            "doc": "A smooth Relu.",
            "inputs": [{"name": "x", "dtypes": "float"}],
            "outputs": [{"name": "y"}],
            "attributes": {"beta": {"type": "number", "default": 1.0, "doc": "How sharp the bend is."}}
        }"#
    }

    fn infer(&self, site: &Site) -> Result<Vec<Type>> {
        if Softplus::beta(site) == 0.0 {
            return Err(Error::new(Code::Attribute, "`beta` is 0, but must be any other number"));
        }
        Ok(vec![Softplus::input(site)?.clone()])
    }

    fn lower(&self, site: &Site, f: &Fragment) -> Result<()> {
        let dtype = Softplus::input(site)?.dtype();
        let one = f.number(1.0, dtype);
        let beta = f.number(Softplus::beta(site), dtype);
        let grown = f.add("Exp", [f.add("Mul", [beta, Input(0)])]);
        f.result(0, f.add("Div", [f.add("Log", [f.add("Add", [one, grown])]), beta]));
        Ok(())
    }

    /// dy/dx = 1 - exp(-beta y), so the mappers keep the output alive, and not the input.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let dtype = Softplus::input(site)?.dtype();
        let decay = f.add("Exp", [f.add("Mul", [f.number(-Softplus::beta(site), dtype), Output(0)])]);
        f.result(0, f.add("Mul", [OutputGrad(0), f.add("Sub", [f.number(1.0, dtype), decay])]));
        Ok(())
    }
}

fn main() -> Result<(), strew::Failure> {
    strew::register_op(Softplus)?;

    let mut builder = GraphBuilder::new();
    let x = builder.input("x", "f64[n]".parse()?)?;
    let y = builder.node("y", Op::new("example.Softplus").with("beta", 2.0), [x])?;
    let graph = builder.finish([y])?;

    let inputs = [("x", array![-1.0, 0.0, 3.0].into())];
    graph.check_gradients(&inputs, 1e-6)?;
    println!("The gradient rule agrees with finite differences.");
    println!("y = {:?}", graph.compile(&Options::default())?.run(inputs)?.get("y")?);
    Ok(())
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
