//! The eager API, and arrays passing to and from tensors.

use strew::ndarray::{Array, Array2, array, s};
use strew::{Code, Reduction, Tensor, Ties, gather, scatter};

use crate::support::assert_fails;

#[test]
fn index_arrays_may_have_any_rank_and_stand_on_any_axis() {
    let updates = array![[1, 2], [3, 4]];
    let index = array![[2u8, 0], [2, 2]];
    assert_eq!(scatter(Reduction::Sum, &updates, &index).run().unwrap(), array![2, 0, 8].into_dyn());
    assert_eq!(
        scatter(Reduction::Sub, &updates, &array![1, 1]).axis(1).size(2).init(10).run().unwrap(),
        array![[10, 7], [10, 3]].into_dyn()
    );
    assert_eq!(gather(&array![5, 6, 7], &index).run().unwrap(), array![[7, 5], [7, 7]].into_dyn());
}

#[test]
fn tuples_infer_a_size_for_each_coordinate() {
    let updates = array![1.0, 2.0, 4.0];
    let pairs = array![[1, 0], [0, 2], [1, 0]];
    let mean = scatter(Reduction::Mean, &updates, &pairs).tuples();
    assert_eq!(mean.run().unwrap(), array![[0.0, 0.0, 2.0], [2.5, 0.0, 0.0]].into_dyn());
    assert_eq!(mean.pullback(&Array2::ones((2, 3))).unwrap(), array![0.5, 1.0, 0.5].into_dyn());
}

#[test]
fn in_place_calls_take_strided_arrays_and_leave_them_alone_when_they_fail() {
    let mut table = Array2::<f32>::ones((2, 4));
    scatter(Reduction::AddMean, &array![[2.0, 4.0], [4.0, 8.0]].t(), &array![1, 1])
        .run_into(&mut table.slice_mut(s![.., ..;2]))
        .unwrap();
    assert_eq!(table, array![[1.0, 1.0, 1.0, 1.0], [4.0, 1.0, 7.0, 1.0]]);

    let mut large = Array2::<f32>::zeros((1000, 16));
    let mut index = Array::from_iter((0..100_000).map(|at| at % 1000));
    index[99_999] = -1;
    assert_fails(
        scatter(Reduction::Sum, &Array2::ones((100_000, 16)), &index).run_into(&mut large),
        Code::IndexOutOfRange,
        &["-1", "[99999]"],
    );
    assert!(large.iter().all(|&value| value == 0.0));
}

#[test]
fn pullbacks_include_the_initial_values() {
    let updates = array![3.0, 3.0, 1.0];
    let index = array![0, 0, 1];
    let initial = array![3.0, 2.0, 5.0];
    let (to_updates, to_initial) = scatter(Reduction::Max, &updates, &index)
        .ties(Ties::Split)
        .pullback_into(&initial, &array![3.0, 1.0, 1.0])
        .unwrap();
    assert_eq!(
        (to_updates, to_initial),
        (array![1.0, 1.0, 0.0].into_dyn(), array![1.0, 1.0, 1.0].into_dyn())
    );
}

#[test]
fn bad_calls_are_errors() {
    let updates = array![[1.0, 2.0]];
    let index = array![0];
    let sum = || scatter(Reduction::Sum, &updates, &index);
    assert_fails(sum().axis(2).run(), Code::Shape, &["axis 2"]);
    assert_fails(sum().axis(usize::MAX).run(), Code::Attribute, &["outside"]);
    assert_fails(sum().size(1 << 62).run(), Code::Limit, &[]);
    assert_fails(sum().run_into(&mut array![0.0, 0.0]), Code::Shape, &[]);
    assert_fails(sum().pullback_into(&array![[0.0]], &array![[0.0]]), Code::Shape, &[]);
    assert_fails(scatter(Reduction::Sum, &updates, &array![0.5]).run(), Code::Dtype, &["f64"]);
    assert_fails(gather(&array![1, 2], &index).pullback(&array![1]), Code::NotDifferentiable, &[]);
}

#[test]
fn arrays_pass_to_and_from_tensors_without_a_copy() {
    let array = array![[1f32, 2.0], [3.0, 4.0]];
    let address = array.as_ptr();
    assert_eq!(Tensor::from(array.view()).view::<f32>().unwrap().as_ptr(), address);
    assert_eq!(Tensor::from(array.t()).as_slice::<f32>().unwrap(), [1.0, 3.0, 2.0, 4.0]);
    let back = Tensor::from(array.slice_move(s![1.., ..])).into_array::<f32>().unwrap();
    assert_eq!((back.as_ptr(), back.shape()), (address.wrapping_add(2), &[1, 2][..]));
    assert_fails(Tensor::scalar(1u8).into_array::<bool>(), Code::Dtype, &["u8", "bool"]);
}
