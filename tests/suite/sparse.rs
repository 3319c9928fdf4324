//! A sparse gradient is the dense one's rows, bit for bit.

use strew::{Code, DType, Op, Options, Wrt};

use crate::support::*;

#[test]
fn a_sparse_gradient_has_the_gathered_rows_of_the_dense_one() {
    for_seeds(60, |random| {
        let rows = pick(random, &[1, 3, 40, 100_000]);
        let dtype = pick(random, &[DType::F16, DType::F32, DType::F64]);
        let mut sketch = Sketch::default();
        let table = sketch.input(tensor(dtype, &[rows, 2], || 1.0));
        let mut named = Vec::new();
        let mut outputs = Vec::new();
        for _ in 0..random.usize(1..4) {
            let shape = pick(random, &[&[0][..], &[7], &[3, 5], &[70_000]]);
            let reach = pick(random, &[1, rows]);
            let chosen = indices(random, DType::I32, shape, -(reach as i64), reach);
            named.extend(values(&chosen).iter().map(|index| index.rem_euclid(rows as f64)));
            let chosen = sketch.input(chosen);
            outputs.push(sketch.node(Op::new("Gather"), &[table, chosen]));
        }
        named.sort_by(f64::total_cmp);
        named.dedup();

        let problem = sketch.finish(&outputs);
        let name = problem.inputs[0].0.as_str();
        let dense = problem.gradient(random);
        let graph = problem.graph.grad(Wrt::new(&[name]).sparse(&[name])).unwrap();
        let sparse = Problem { graph, inputs: dense.inputs.clone() };
        let whole = values(dense.run(&Options::default()).unwrap().get(&format!("{name}.grad")).unwrap());
        let expected: Vec<f64> =
            named.iter().flat_map(|&row| &whole[2 * row as usize..][..2]).copied().collect();
        let found = sparse.run(&Options::default()).unwrap();
        assert_eq!(values(found.get(&format!("{name}.grad.rows")).unwrap()), named);
        assert_eq!(values(found.get(&format!("{name}.grad.values")).unwrap()), expected);
    });
}

#[test]
fn a_table_that_is_read_whole_has_no_sparse_gradient() {
    let problem = Problem::of(Op::new("Exp"), [tensor(DType::F32, &[3, 2], || 1.0)]);
    let name = problem.inputs[0].0.as_str();
    assert_fails(problem.graph.grad(Wrt::new(&[]).sparse(&[name])), Code::Unsupported, &[name, "whole rows"]);
}
