//! Files as people save them, and ONNX written and read back.

use std::io::Write;
use std::path::Path;

use strew::{Code, DType, Graph, OnnxDialect, Op, Options, Tensor, load_tensors, save_tensors};

use crate::gradients::random_network;
use crate::scatters::Recipe;
use crate::support::*;

#[test]
fn every_format_keeps_every_dtype() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    for &dtype in DType::ALL {
        for extension in ["json", "npy", "NPZ", "safetensors", "pb"] {
            let path = folder.path().join(format!("données 図.{extension}"));
            for shape in [&[][..], &[0, 2], &[2, 3]] {
                assert_kept(&path, &awkward(&mut random, dtype, shape));
            }
        }
    }
}

fn assert_kept(path: &Path, tensor: &Tensor) {
    let name = path.file_stem().unwrap().to_str().unwrap();
    let saved = save_tensors(path, [(name, tensor)]);
    let is_for_numpy = path.extension().is_some_and(|extension| extension == "npy" || extension == "NPZ");
    if is_for_numpy && tensor.dtype() == DType::BF16 {
        return assert_fails(saved, Code::Unsupported, &["bf16"]);
    }
    saved.unwrap();
    let [(read_name, read)] = &load_tensors(path).unwrap()[..] else { panic!("there should be one tensor") };
    assert_eq!(read_name, name);
    assert_eq!(read.to_json(), tensor.to_json());
}

fn npy(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let len = match version {
        1 => (header.len() as u16).to_le_bytes().to_vec(),
        _ => (header.len() as u32).to_le_bytes().to_vec(),
    };
    [b"\x93NUMPY", &[version, 0][..], &len, header.as_bytes(), data].concat()
}

fn load_bytes(name: &str, bytes: &[u8]) -> strew::Result<Tensor<'static>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    load_tensors(folder.path().join(name)).map(|mut tensors| tensors.remove(0).1)
}

fn deflated(entry: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("x.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(entry).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn npy_is_read_in_either_order_and_endianness() {
    let expected = Tensor::new(&[2, 3], vec![1i16, 2, 3, 4, 5, 6]).unwrap();
    let fortran = npy(
        2,
        "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }\n",
        &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6],
    );
    assert_eq!(load_bytes("x.npy", &fortran).unwrap(), expected);
    assert_eq!(load_bytes("x.npz", &deflated(&fortran)).unwrap(), expected);
    assert_fails(
        load_bytes("x.npy", &fortran[..fortran.len() - 1]),
        Code::Parse,
        &["needs 12 bytes, but there are 11", "x.npy"],
    );
    assert_fails(
        load_bytes("x.npy", &npy(1, "{'descr': '|O', 'fortran_order': False, 'shape': ()}", &[])),
        Code::Unsupported,
        &["`|O`"],
    );
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    let petabyte = npy(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (281474976710656,)}", &[0; 64]);
    assert_fails(load_bytes("x.npy", &petabyte), Code::Limit, &[]);
    assert_fails(load_bytes("x.npz", &deflated(&petabyte)), Code::Limit, &["array `x`"]);
    let padded = npy(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (1,)}", &vec![0; 1 << 22]);
    assert_fails(load_bytes("x.npz", &deflated(&padded)), Code::Parse, &["needs 4 bytes"]);
}

#[test]
fn json_from_python_and_windows_editors_is_read() {
    let text =
        "{\r\n\"dtype\": \"Float32\", \"shape\": [3.0],\r\n\"data\": [NaN, -Infinity, \"Infinity\"]}\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(order).collect::<Vec<u8>>()
    };
    for bytes in [
        text.into(),
        format!("\u{feff}{text}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(
            load_bytes("x.json", &bytes).unwrap().to_json(),
            r#"{"dtype":"f32","shape":[3],"data":["NaN","-Infinity","Infinity"]}"#
        );
    }
    assert_fails(load_bytes("x.json", b"{\"caf\xe9\": 1}"), Code::Parse, &["UTF-8"]);
}

#[test]
fn a_failed_write_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, "old").unwrap();
    assert_fails(
        Graph::load("examples/recurrence/graph.json").unwrap().save(&path),
        Code::Unsupported,
        &["node `gain`"],
    );
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn graphs_and_gradients_survive_onnx() {
    let folder = tempfile::tempdir().unwrap();
    for_seeds(150, |random| {
        let recipe = Recipe {
            dtypes: &[DType::F64, DType::F32],
            elements: pick(random, &[0, 20]),
            values: |random, dtype, shape| tensor(dtype, shape, || pick(random, &[1.0, 2.0, -0.5])),
        };
        let problem =
            if random.u8(..4) == 0 { random_network(random) } else { recipe.any(random) }.gradient(random);
        let path = folder.path().join("model.onnx");
        let dialect = pick(random, &[OnnxDialect::Standard, OnnxDialect::Standard, OnnxDialect::Graphcore]);
        problem.graph.to_onnx(dialect).unwrap().save(&path).unwrap();
        let read = Problem { graph: Graph::load(&path).unwrap(), ..problem.clone() };
        let keeps = |graph: &Graph| graph.nodes().any(|node| node.op().name() == "ScatterReduce");
        assert!(!keeps(&read.graph) || dialect == OnnxDialect::Graphcore);
        read.graph.check_strict().unwrap();
        assert_close(
            &read.run(&Options::default()).unwrap(),
            &problem.run(&Options::default()).unwrap(),
            1e-6,
            &problem.graph.to_json(),
        );
    });
}

/// The model with some text replaced by other text of the same length.
fn edited(model: &str, folder: &Path, replacements: &[(&str, &str)]) -> strew::Result<Graph> {
    let mut bytes = std::fs::read(format!("tests/models/{model}/model.onnx")).unwrap();
    for (old, new) in replacements {
        while let Some(at) = bytes.windows(old.len()).position(|window| window == old.as_bytes()) {
            bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    std::fs::write(folder.join("model.onnx"), bytes).unwrap();
    Graph::load(folder.join("model.onnx"))
}

#[test]
fn one_error_lists_every_op_that_is_lacking() {
    let folder = tempfile::tempdir().unwrap();
    let error =
        edited("gat_dynamo", folder.path(), &[("Gemm", "Conv"), ("MatMul", "Einsum"), ("Exp", "Det")])
            .unwrap_err();
    assert!(
        error.faults().count() == 1
            && error.code() == Code::Unsupported
            && ["Det ", "Detand "].iter().all(|op| error.message().contains(op)),
        "{error}"
    );
}

#[test]
fn external_weights_come_from_the_models_folder_only() {
    let outer = tempfile::tempdir().unwrap();
    let inner = outer.path().join("inner");
    let weights = outer.path().join("el.onnx.data");
    std::fs::create_dir(&inner).unwrap();
    std::fs::copy("tests/models/gcn_dynamo/model.onnx.data", &weights).unwrap();
    assert_fails(
        edited("gcn_dynamo", &inner, &[("model.onnx.data", "../el.onnx.data")]),
        Code::Io,
        &["inside the model's folder"],
    );
    assert_fails(edited("gcn_dynamo", &inner, &[]), Code::Io, &["model.onnx.data"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&weights, inner.join("model.onnx.data")).unwrap();
        assert_fails(edited("gcn_dynamo", &inner, &[]), Code::Io, &["inside the model's folder"]);
    }
}

#[test]
fn if_is_resolved_from_fixed_sizes_and_never_from_a_wrong_rank() {
    let run = |model: &str, rows: usize| {
        let program = Graph::load(format!("tests/branches/{model}.onnx"))?.compile(&Options::default())?;
        program.run([("x", Tensor::new(&[rows, 3], vec![1f32; 3 * rows])?)])?.take("y")
    };
    // Each negates its input if it has 6 elements, or if it is still a matrix when squeezed.
    assert_eq!(values(&run("fixed_size", 2).unwrap()), [-1.0; 6]);
    assert_eq!(values(&run("guessed_rank", 2).unwrap()), [-1.0; 6]);
    assert_fails(run("guessed_rank", 1), Code::Shape, &["is f32[3], but should be f32[1, 3]"]);
}

#[test]
fn whole_numbers_are_exact_in_any_notation() {
    let read = |data: &str| load_bytes("x.json", format!(r#"{{"dtype": "i64", "data": {data}}}"#).as_bytes());
    let expected = [10i64.pow(16), -1_234_567_890_123_456_789, 2, 5, 0];
    assert_eq!(read("[1e+16, -1.234567890123456789E18, 2.00, 50e-1, -0.0]").unwrap(), integers(&expected));
    for wrong in ["[1e19]", "[1.25e1]", "[1e999999999]", "[19007199254740992.5]"] {
        assert_fails(read(wrong), Code::Parse, &["does not fit i64"]);
    }
}

#[test]
fn input_files_obey_the_memory_limit_and_warn_of_odd_names() {
    let folder = tempfile::tempdir().unwrap();
    let graph = r#"{"inputs": {"x": {"dtype": "f32", "shape": ["n"]}, "scale": {"dtype": "f32", "shape": [], "default": 1}},
        "nodes": [{"op": "Mul", "inputs": ["x", "scale"], "outputs": ["y"]}], "outputs": ["y"]}"#;
    let load = |file: &str, names: &[&str], len: usize| {
        let program = Graph::from_json(graph)?.compile(&Options::default().memory_limit(2000))?;
        let path = folder.path().join(file);
        let tensor = Tensor::from(vec![0f32; len]);
        strew::save_tensors(&path, names.iter().map(|&name| (name, &tensor)))?;
        program.load_inputs(&path, None).map(|_| program.warnings().concat())
    };
    for file in ["a.npz", "a.npy", "a.safetensors", "a.pb", "a.json"] {
        assert_eq!(load(file, &["x"], 2).unwrap(), "");
        assert_fails(load(file, &["x"], 1000), Code::Limit, &["the limit is 2000"]);
    }
    assert_eq!(load("a.npz", &["arr_0"], 2).unwrap(), "");
    assert!(load("a.npz", &["labels"], 2).unwrap().contains("`labels`, is taken for the input `x`"));
    assert!(load("a.npz", &["x", "scael"], 2).unwrap().contains("did you mean `scale`"));
}

#[test]
fn a_conversion_of_an_input_keeps_to_the_memory_limit() {
    let graph = r#"{"inputs": {"x": {"dtype": "f64", "shape": ["n"]}}, "nodes": [], "outputs": ["x"]}"#;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npz");
    let bytes = npy(1, "{'descr': '|u1', 'fortran_order': False, 'shape': (1000,)}", &[7; 1000]);
    std::fs::write(&path, deflated(&bytes)).unwrap();
    let load = |limit: usize| {
        let program = Graph::from_json(graph)?.compile(&Options::default().memory_limit(limit))?;
        program.load_inputs(&path, None)
    };
    assert_eq!(load(9000).unwrap()[0].1, Tensor::from(vec![7f64; 1000]));
    assert_fails(load(8999), Code::Limit, &["converting input `x` from u8 to f64", "9000"]);
}

#[test]
fn faults_in_a_json_tensor_are_placed() {
    let read = |data: &str| Tensor::from_json(&format!("{{\"dtype\": \"u8\",\n \"data\": {data}}}"));
    assert_fails(read("[[1, 2], [3, 300]]"), Code::Parse, &["line 2, column 23 ($.data[1][1])"]);
    assert_fails(read("[[1, 2], [3]]"), Code::Parse, &["has 1 items", "$.data[1]"]);
    assert_fails(read("[[1], [2, 3, 4]]"), Code::Parse, &["has 3 items", "$.data[1]"]);
    assert_fails(read(r#"[1, "a,\"]"]"#), Code::Parse, &["expected a number", "$.data[1]"]);
    assert_fails(read(r#"1, "d\u0061ta": 2"#), Code::Parse, &["the key `data` is repeated", "column 26"]);
    // Its first row promises 10^10 elements.
    let row = ["0"; 100_000].join(",");
    assert_fails(read(&format!("[[{row}],{row}]")), Code::Parse, &["expected an array", "$.data[1]"]);
}

/// What strew takes more freely than ONNX does is written in ONNX's own form.
#[test]
fn written_nodes_keep_to_onnx_rules() {
    let folder = tempfile::tempdir().unwrap();
    let written = |op: Op, inputs: Vec<Tensor<'static>>| {
        let problem = Problem::of(op, inputs);
        let path = folder.path().join("model.onnx");
        problem.graph.save(&path).unwrap();
        let read = Problem { graph: Graph::load(&path).unwrap(), ..problem.clone() };
        assert_eq!(read.run(&Options::default()).unwrap(), problem.run(&Options::default()).unwrap());
        read.graph
    };
    let input_type = |graph: Graph, op: &str, position: usize| {
        let node = graph.nodes().find(|node| node.op().name() == op).unwrap();
        graph.type_of(node.inputs()[position].unwrap()).unwrap().to_string()
    };
    let matrix = |dtype| tensor(dtype, &[1, 1], || 100.0);
    let sum = written("ReduceSum".into(), vec![matrix(DType::F32), Tensor::scalar(0i32)]);
    assert_eq!(input_type(sum, "ReduceSum", 1), "i64[1]");
    assert_eq!(input_type(written("Clip".into(), vec![matrix(DType::F32); 2]), "Clip", 1), "f32[]");
    assert_eq!(input_type(written("MatMul".into(), vec![matrix(DType::I8); 2]), "MatMul", 1), "i64[1, 1]");
    let transpose = written(Op::new("Transpose").with("perm", [-1, 0]), vec![matrix(DType::F32)]);
    assert!(transpose.to_json().contains(r#""perm":[1,0]"#));
}
