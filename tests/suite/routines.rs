//! Routines: their batches, their splits, and the functions that are made of them.

use strew::ndarray::{Array2, Array3, Axis, array};
use strew::{DType, Function, Graph, Options, Outline, Reduction, Routine, Tensor, TensorView, Ties};

use crate::support::{for_seeds, one_in, pick, values};

#[test]
fn a_batch_gives_what_its_members_give() {
    for_seeds(60, |random| {
        let reduction = pick(random, &[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Mul]);
        let function = pick(random, &[Function::scatter(reduction), Function::gather(), Function::softmax()]);
        let (members, count) = (random.usize(0..4), random.usize(2..9));
        let data = Array3::from_shape_simple_fn((members, count, count), || random.f64());
        let own = if one_in(2, random) { members } else { 1 };
        let indices = Array2::from_shape_simple_fn((own, count), || random.i64(0..count as i64));
        let indices = indices.broadcast((members, count)).unwrap();
        let outlines = [
            Outline { dtype: DType::F64, shape: &[count, count] },
            Outline { dtype: DType::I64, shape: &[count] },
        ];
        let routine = function.axis(random.i64(0..2)).routine(&outlines).unwrap();
        let sizes = vec![count; routine.sizes().len()];
        let run =
            |inputs: [TensorView; 2]| values(&routine.run(&inputs, &sizes, &Options::default()).unwrap()[0]);

        let pairs = data.axis_iter(Axis(0)).zip(indices.axis_iter(Axis(0)));
        let expected =
            Vec::from_iter(pairs.flat_map(|(data, indices)| run([(&data).into(), (&indices).into()])));
        assert_eq!(run([(&data).into(), (&indices).into()]), expected);
    });
}

#[test]
fn a_function_is_compiled_once_for_all_sizes() {
    let routine = |count: usize| {
        let outlines = [
            Outline { dtype: DType::F32, shape: &[count, 3] },
            Outline { dtype: DType::I32, shape: &[count] },
        ];
        Function::softmax().routine(&outlines).unwrap()
    };
    assert!(std::sync::Arc::ptr_eq(&routine(4), &routine(900)));
}

#[test]
fn of_a_table_and_its_rows_the_smaller_is_saved() {
    let outline = |dtype, shape| Outline { dtype, shape };
    let index = outline(DType::I64, &[2][..]);
    let outlines = [outline(DType::F32, &[2, 16]), index, index, outline(DType::F32, &[2])];
    let routine = Function::propagate(Reduction::Sum).routine(&outlines).unwrap();
    let saved = |nodes: usize, edges: usize| {
        let size = |name: &str| match name {
            "nodes" => nodes,
            "edges" => edges,
            _ => 16,
        };
        let sizes = Vec::from_iter(routine.sizes().iter().map(|named| size(&named.name)));
        routine.split(&[false, false, false, true], Some(&sizes)).unwrap().saved().to_vec()
    };
    // The table, the sources and the targets; or the targets and a second output.
    assert_eq!(saved(10, 1000), [0, 1, 2]);
    assert_eq!(saved(1000, 10), [2, 5]);
}

#[test]
fn winners_are_all_that_the_gradient_of_a_first_maximum_needs() {
    let outlines = [Outline { dtype: DType::F32, shape: &[3] }, Outline { dtype: DType::I64, shape: &[3] }];
    let routine =
        Function::scatter(Reduction::Max).ties(Ties::First).winners(true).routine(&outlines).unwrap();
    assert_eq!(routine.split(&[true, false], None).unwrap().saved(), [1, 3]);
}

#[test]
fn a_value_is_differentiated_as_its_surrogate() {
    let text = r#"{
        "inputs": {"x": {"dtype": "f64", "shape": [2]}},
        "nodes": [
            {"op": "Round", "inputs": ["x"], "outputs": ["rounded"]},
            {"op": "Mul", "inputs": ["x", "x"], "outputs": ["square"]},
            {"op": "WithGradient", "inputs": ["rounded", "square"], "outputs": ["y"]}
        ],
        "outputs": ["y"]
    }"#;
    let split = Routine::new(Graph::from_json(text).unwrap()).unwrap().split(&[true], None).unwrap();
    let (x, seed) = (array![1.25, 3.0], array![1.0, 10.0]);
    let run = |routine: &Routine, inputs: &[TensorView]| -> Tensor {
        routine.run(inputs, &[], &Options::default()).unwrap().remove(0)
    };
    assert_eq!(values(&run(split.forward(), &[(&x).into()])), [1.0, 3.0]);
    for derivative in [split.backward(&[true], &[true]).unwrap(), split.tangent(&[true]).unwrap()] {
        assert_eq!(values(&run(&derivative.routine, &[(&x).into(), (&seed).into()])), [2.5, 60.0]);
    }
}
