//! Fits an energy model to forces, which takes the gradient of a gradient.
//!
//! `cargo run --release --example force_field`
//!
//! The forces are those of the Morse potential, in small clusters of atoms. The model never sees an energy.

use fastrand::Rng;
use strew::ndarray::{Array2, ArrayD};
use strew::{Graph, GraphBuilder, Op, Options, Program, Reduction, Result, ScatterReduce, Tensor, Wrt};

const ATOMS_PER_CLUSTER: usize = 4;
/// No two atoms of a cluster are nearer or farther than this.
const DISTANCES: std::ops::Range<f32> = 0.8..2.2;
const BASIS: usize = 12;
const HIDDEN: usize = 8;
const STEPS: i32 = 200;
const LEARNING_RATE: f32 = 0.02;
const WEIGHTS: [&str; 2] = ["filter", "readout"];

/// A batch of clusters, with an edge from each atom to each other one of its cluster.
struct Clusters {
    positions: Array2<f32>,
    sources: Vec<i64>,
    targets: Vec<i64>,
    /// The energy's gradient by the positions, which is minus the forces.
    slopes: Array2<f32>,
}

impl Clusters {
    fn draw(count: usize, random: &mut Rng) -> Clusters {
        let atoms = count * ATOMS_PER_CLUSTER;
        let mut clusters = Clusters {
            positions: Array2::zeros((atoms, 3)),
            sources: Vec::new(),
            targets: Vec::new(),
            slopes: Array2::zeros((atoms, 3)),
        };
        for atom in 0..atoms {
            let earlier = atom - atom % ATOMS_PER_CLUSTER..atom;
            loop {
                clusters.positions.row_mut(atom).map_inplace(|x| *x = 2.0 * random.f32());
                if earlier.clone().all(|other| DISTANCES.contains(&clusters.distance(atom, other))) {
                    break;
                }
            }
            for other in earlier {
                clusters.connect(atom, other);
                clusters.connect(other, atom);
            }
        }
        clusters
    }

    fn distance(&self, atom: usize, other: usize) -> f32 {
        (&self.positions.row(atom) - &self.positions.row(other)).pow2().sum().sqrt()
    }

    /// A pair at the distance `r` has the energy `(1 - exp(1.2 - r))^2`.
    fn connect(&mut self, source: usize, target: usize) {
        self.sources.push(source as i64);
        self.targets.push(target as i64);
        let distance = self.distance(source, target);
        let decay = (1.2 - distance).exp();
        let away = &self.positions.row(target) - &self.positions.row(source);
        self.slopes.row_mut(target).scaled_add(2.0 * (1.0 - decay) * decay / distance, &away);
    }
}

/// Each atom sums a learned function of its distances to the others, and gives an energy from that.
fn energy_model() -> Result<Graph> {
    let mut b = GraphBuilder::new();
    let positions = b.input("positions", "f32[atoms, 3]".parse()?)?;
    let sources = b.input("sources", "i64[edges]".parse()?)?;
    let targets = b.input("targets", "i64[edges]".parse()?)?;
    let filter = b.input("filter", format!("f32[{BASIS}, {HIDDEN}]").parse()?)?;
    let readout = b.input("readout", format!("f32[{HIDDEN}]").parse()?)?;

    let from = b.node("from", "Gather", [positions, sources])?;
    let to = b.node("to", "Gather", [positions, targets])?;
    let apart = b.node("apart", "Sub", [to, from])?;
    let coordinates = b.constant("coordinates", vec![1i64].into())?;
    let distance = b.node("distance", "ReduceL2", [apart, coordinates])?;

    let centres = b.constant("centres", Vec::from_iter((0..BASIS).map(|at| 0.4 + 0.2 * at as f32)).into())?;
    let sharpness = b.constant("sharpness", Tensor::scalar(-6f32))?;
    let offset = b.node("offset", "Sub", [distance, centres])?;
    let square = b.node("square", "Mul", [offset, offset])?;
    let exponent = b.node("exponent", "Mul", [square, sharpness])?;
    let basis = b.node("basis", "Exp", [exponent])?;

    let messages = b.node("messages", "MatMul", [basis, filter])?;
    let sum = ScatterReduce::new(Reduction::Sum).axis(0).axis_size("atoms");
    let surroundings = b.node("surroundings", sum, [messages, targets])?;
    let features = b.node("features", "Softplus", [surroundings])?;
    let energies = b.node("energies", "MatMul", [features, readout])?;
    let energy = b.node("energy", Op::new("ReduceSum").with("keepdims", false), [energies])?;
    b.finish([energy])
}

/// Weights, and Adam's moments for them.
struct Parameter {
    values: ArrayD<f32>,
    mean: ArrayD<f32>,
    square: ArrayD<f32>,
}

impl Parameter {
    fn draw(shape: &[usize], random: &mut Rng) -> Parameter {
        let values = ArrayD::from_shape_simple_fn(shape, || 0.5 * (random.f32() - 0.5));
        Parameter { values, mean: ArrayD::zeros(shape), square: ArrayD::zeros(shape) }
    }

    fn update(&mut self, gradient: ArrayD<f32>, step: i32) {
        self.mean = 0.9 * &self.mean + 0.1 * &gradient;
        self.square = 0.99 * &self.square + 0.01 * gradient.pow2();
        let mean = &self.mean / (1.0 - 0.9f32.powi(step));
        let square = &self.square / (1.0 - 0.99f32.powi(step));
        self.values.scaled_add(-LEARNING_RATE, &(mean / (square.sqrt() + 1e-8)));
    }
}

struct ForceField {
    parameters: [Parameter; 2],
    /// Gives `positions.grad`.
    slopes: Program,
    /// Takes a seed for `positions.grad`, and gives the gradients of the weights.
    training: Program,
}

impl ForceField {
    fn new(random: &mut Rng) -> Result<ForceField> {
        let slopes = energy_model()?.grad(&["positions"])?;
        let training = slopes.grad(Wrt::new(&WEIGHTS).of(&["positions.grad"]))?;
        Ok(ForceField {
            parameters: [Parameter::draw(&[BASIS, HIDDEN], random), Parameter::draw(&[HIDDEN], random)],
            slopes: slopes.compile(&Options::default())?,
            training: training.compile(&Options::default())?,
        })
    }

    fn inputs(&self, clusters: &Clusters) -> Vec<(&'static str, Tensor<'static>)> {
        let mut inputs = vec![
            ("positions", clusters.positions.clone().into()),
            ("sources", clusters.sources.clone().into()),
            ("targets", clusters.targets.clone().into()),
        ];
        for (name, parameter) in WEIGHTS.into_iter().zip(&self.parameters) {
            inputs.push((name, parameter.values.clone().into()));
        }
        inputs
    }

    fn residuals(&self, clusters: &Clusters) -> Result<ArrayD<f32>> {
        let slopes = self.slopes.run(self.inputs(clusters))?.take("positions.grad")?;
        Ok(slopes.into_array::<f32>()? - &clusters.slopes)
    }

    /// The root mean square of the errors in the forces.
    fn error(&self, clusters: &Clusters) -> Result<f32> {
        Ok(self.residuals(clusters)?.pow2().mean().unwrap_or(0.0).sqrt())
    }

    /// The residuals are the gradient of half their squared sum, and so they are the seed.
    fn train(&mut self, clusters: &Clusters, step: i32) -> Result<()> {
        let mut inputs = self.inputs(clusters);
        inputs.push(("positions.grad.grad", self.residuals(clusters)?.into()));
        let mut gradients = self.training.run(inputs)?;
        for (name, parameter) in WEIGHTS.into_iter().zip(&mut self.parameters) {
            parameter.update(gradients.take(&format!("{name}.grad"))?.into_array()?, step);
        }
        Ok(())
    }
}

/// The error on clusters that training never sees.
struct Errors {
    before: f32,
    after: f32,
}

fn fit() -> Result<Errors> {
    let random = &mut Rng::with_seed(0);
    let unseen = Clusters::draw(50, random);
    let mut field = ForceField::new(random)?;
    let before = field.error(&unseen)?;
    for step in 1..=STEPS {
        field.train(&Clusters::draw(8, random), step)?;
    }
    Ok(Errors { before, after: field.error(&unseen)? })
}

fn main() -> Result<()> {
    let Errors { before, after } = fit()?;
    println!("In {STEPS} steps, the force error on unseen clusters fell from {before:.4} to {after:.4}.");
    Ok(())
}

#[test]
fn the_force_error_falls_tenfold() {
    let Errors { before, after } = fit().unwrap();
    assert!(after < before / 10.0, "from {before} to {after}");
}
