//! Times small eager calls beside a plain loop, and counts what calls allocate: `cargo bench --bench eager`.

use std::alloc::System;
use std::hint::black_box;
use std::time::Instant;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use strew::ndarray::{Array1, Array2, s};
use strew::{Reduction, gather, scatter};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The nanoseconds of one call, in the best of several batches.
fn time<R>(call: &impl Fn() -> R) -> f64 {
    const CALLS: u32 = 20_000;
    let batch = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| drop(black_box(call())));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    (0..15).map(batch).fold(f64::INFINITY, f64::min)
}

fn allocated<R>(call: &impl Fn() -> R) -> stats_alloc::Stats {
    call();
    let region = Region::new(ALLOCATOR);
    black_box(call());
    region.change()
}

fn report<R>(name: &str, plain: f64, call: impl Fn() -> R) {
    let nanoseconds = time(&call);
    let allocations = allocated(&call).allocations;
    println!(
        "{name:16} {nanoseconds:6.0} ns {:5.1} times the loop, {allocations} allocations",
        nanoseconds / plain
    );
}

fn small_calls() {
    let updates = &Array2::from_shape_fn((8, 4), |(row, column)| (row * column) as f32);
    let index = &Array1::from_iter((0..8).map(|row| row * 3 % 4));
    let table = &Array2::<f32>::ones((4, 4));
    let plain_loop = || {
        let mut sums = Array2::<f32>::zeros((4, 4));
        for (row, &slot) in black_box(updates).rows().into_iter().zip(black_box(index)) {
            let mut sum = sums.row_mut(slot as usize);
            sum += &row;
        }
        sums
    };
    let plain = time(&plain_loop);
    let reduce = |reduction| scatter(reduction, black_box(updates), black_box(index)).size(4);
    report("plain loop", plain, plain_loop);
    report("scatter sum", plain, || reduce(Reduction::Sum).run().unwrap());
    report("scatter max", plain, || reduce(Reduction::Max).run().unwrap());
    report("gather", plain, || gather(black_box(table), index).run().unwrap());
    report("sum pullback", plain, || reduce(Reduction::Sum).pullback(table).unwrap());
    report("max pullback", plain, || reduce(Reduction::Max).pullback(table).unwrap());
    report("gather pullback", plain, || gather(black_box(table), index).pullback(updates).unwrap());
}

fn strided_calls() {
    let updates = Array2::<f32>::ones((200_000, 64));
    let index = Array2::from_shape_fn((200_000, 1), |(row, _)| row as i64 % 100);
    let repeated = index.broadcast(updates.dim()).unwrap();
    let vector = index.column(0);
    let columns = updates.slice(s![.., 8..40]);
    let stride_0 = allocated(&|| scatter(Reduction::Sum, &updates, &repeated).per_element(0).run().unwrap());
    let sliced = allocated(&|| scatter(Reduction::Sum, &columns, &vector).run().unwrap());
    println!("of 51 MB of updates, a stride-0 index allocates {} bytes", stride_0.bytes_allocated);
    println!("and a slice of the columns {} bytes", sliced.bytes_allocated);
}

fn main() {
    small_calls();
    strided_calls();
}
