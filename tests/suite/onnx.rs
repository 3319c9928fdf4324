//! Reading ONNX models. `python/tests/test_onnx_*.py` check more, against ONNX's own tools.

use strew::{Backend, Code, Graph, Options, check_cases};

use crate::support::*;

#[test]
fn a_model_in_memory_is_read_unless_its_data_is_external() {
    let read =
        |model: &str| Graph::from_onnx(&std::fs::read(format!("tests/models/{model}/model.onnx")).unwrap());
    let from_file = Graph::load("tests/models/gat_dynamo/model.onnx").unwrap();
    assert_eq!(read("gat_dynamo").unwrap().to_json(), from_file.to_json());
    assert_fails(read("gcn_dynamo"), Code::Io, &["model.onnx.data", "in memory"]);
}

/// PyTorch's exports, with its outputs and gradients.
#[test]
fn the_loops_of_embedding_bag_give_pytorchs_results() {
    for options in [Options::default(), Options::default().backend(Backend::Reference).optimize(false)] {
        assert_eq!(check_cases("tests/loops", &options).unwrap(), 3);
    }
}

#[cfg(unix)]
#[test]
fn a_model_cache_may_link_the_model_and_its_data_into_one_folder() {
    use std::fs::{copy, create_dir, remove_file};
    use std::os::unix::fs::symlink;

    let cache = tempfile::tempdir().unwrap();
    let at = |path: &str| cache.path().join(path);
    for folder in ["blobs", "snapshot", "elsewhere"] {
        create_dir(at(folder)).unwrap();
    }
    copy("tests/models/gcn_dynamo/model.onnx", at("blobs/1")).unwrap();
    for name in ["blobs/2", "blobs/model.onnx.data", "elsewhere/2"] {
        copy("tests/models/gcn_dynamo/model.onnx.data", at(name)).unwrap();
    }
    let model = at("snapshot/model.onnx");
    let data = at("snapshot/model.onnx.data");
    symlink("../blobs/1", &model).unwrap();

    // The model cannot name a file of the other folder to which no link leads.
    assert_fails(Graph::load(&model), Code::Io, &["model.onnx.data"]);
    symlink("../elsewhere/2", &data).unwrap();
    assert_fails(Graph::load(&model), Code::Io, &["inside the model's folder"]);
    remove_file(&data).unwrap();
    symlink("../blobs/2", &data).unwrap();
    Graph::load(&model).unwrap();
}
