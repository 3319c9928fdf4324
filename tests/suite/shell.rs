//! The command among pipes, links, signals and terminals.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use crate::command::*;

/// Runs a line of `sh`, in which `$0` is the command.
fn shell(line: &str) -> Ended {
    Command::new("sh").args(["-c", line, STREW]).output().unwrap().into()
}

fn expected_outputs() -> String {
    strew(&["run", GRAPH, "-i", INPUTS]).succeeded().out
}

#[test]
fn json_comes_through_a_pipe() {
    let graph = fs::read(GRAPH).unwrap();
    let inputs = fs::read(INPUTS).unwrap();
    let expected = expected_outputs();
    for name in ["-", "/dev/stdin", "/dev/fd/0"] {
        assert_eq!(piped(&inputs, &["run", GRAPH, "-i", name]).succeeded().out, expected);
        assert_eq!(piped(&graph, &["run", name, "-i", INPUTS]).succeeded().out, expected);
    }
    assert!(piped(&graph, &["check", "-"]).succeeded().out.contains("f32[4, 2]"));
    piped(&graph, &["run", "-", "-i", "-"]).said(1, &["another argument has read it"]);
    let one_input = piped(b"[3, 3, 3, 3]", &["run", GRAPH, "-i", INPUTS, "-i", "targets=-"]);
    assert_eq!(one_input.succeeded().json()["nodes"]["data"][0], 0.0);
}

#[test]
fn other_formats_go_through_pipes_when_a_flag_names_them() {
    let expected = expected_outputs();
    let model = strew(&["convert", GRAPH, "-", "--output-format", "onnx"]).succeeded().bytes;
    assert_eq!(
        piped(&model, &["run", "-", "--graph-format", "onnx", "-i", INPUTS]).succeeded().out,
        expected
    );
    piped(&model, &["check", "-"]).said(1, &["--graph-format"]);
    for format in ["npy", "npz", "safetensors", "pb"] {
        let outputs = strew(&["run", GRAPH, "-i", INPUTS, "--output-format", format]).succeeded().bytes;
        let json = piped(&outputs, &["convert", "-", "-", "--input-format", format]).succeeded().out;
        // An .npy file has no name in it.
        assert_eq!(json.replace("stdin", "nodes"), expected, "{format}");
    }
}

#[test]
fn a_stream_keeps_to_the_memory_limit() {
    strew(&["run", GRAPH, "-i", "/dev/zero", "--memory-limit", "1M"]).said(1, &["error[limit]", "1048576"]);
}

#[test]
fn a_picture_goes_to_standard_output_wherever_that_leads() {
    let scratch = Scratch::new();
    let log = scratch.file("log", "before\n");
    shell(&format!(r#""$0" plan {GRAPH} --dim edges=9 --svg /dev/stdout >> {log}"#)).succeeded();
    let text = fs::read_to_string(log).unwrap();
    assert!(text.starts_with("before\n<svg") && text.ends_with("</svg>\n"), "{text}");
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let plan = ["plan", GRAPH, "--dim", "edges=100000", "--order", "tiled", "--target", "ipu-mk2", "--json"];
    for arguments in [&plan[..], &["run", GRAPH, "-i", INPUTS]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(STREW).args(arguments).stdout(writer).stderr(Stdio::piped()).output();
        Ended::from(output.unwrap()).succeeded();
    }
}

#[test]
fn an_output_keeps_its_link_and_permissions_and_a_read_only_one_is_refused() {
    let scratch = Scratch::new();
    let link = scratch.path("link.json");
    let real = scratch.path("real.json");
    symlink("real.json", &link).unwrap();
    let write = || strew(&["run", GRAPH, "-i", INPUTS, "-o", &link]);
    write().succeeded();
    assert!(fs::symlink_metadata(&link).unwrap().is_symlink());
    assert_eq!(fs::read_to_string(&real).unwrap(), expected_outputs());

    fs::set_permissions(&real, Permissions::from_mode(0o600)).unwrap();
    write().succeeded();
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(&real, "kept").unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o444)).unwrap();
    write().said(1, &["error[io]", "link.json"]);
    assert_eq!(fs::read_to_string(&real).unwrap(), "kept");
}

/// A limit on the size of files ends the command by a signal in mid-write, or fails the write as a full disk does.
#[cfg(target_os = "linux")]
#[test]
fn a_write_that_is_cut_short_leaves_nothing_behind() {
    let scratch = Scratch::new();
    let tensors = scratch.path("in.npy");
    strew::save_tensors(&tensors, [("x", &vec![1f32; 100_000].into())]).unwrap();
    let target = scratch.file("out.npz", "old");
    let convert = format!(r#"ulimit -c 0; ulimit -f 16; exec "$0" convert {tensors} {target}"#);
    assert_eq!(shell(&convert).status, None);
    let failed = shell(&format!("trap '' XFSZ; {convert}")).said(1, &["error[io]", "out.npz"]);
    assert_eq!(failed.err.lines().count(), 1, "{}", failed.err);
    assert_eq!(scratch.names(), ["in.npy", "out.npz"]);
    assert_eq!(fs::read_to_string(target).unwrap(), "old");
}

#[test]
fn escape_codes_in_names_are_spelled_out() {
    let graph = fs::read_to_string(GRAPH).unwrap();
    let graph = graph.replace("aggregate", r"\u001b[2Ja\u009b").replace("targets", r"\u001b]0;t\u0007");
    let scratch = Scratch::new();
    let path = scratch.file("graph.json", graph);
    for arguments in [&["check", &path][..], &["run", &path], &["plan", &path, "--dim", "edges=3"]] {
        let ended = strew(arguments);
        let text = ended.out + &ended.err;
        assert!(text.contains(r"\u{1b}"), "{text}");
        assert!(text.chars().all(|character| character == '\n' || !character.is_control()), "{text}");
    }
}

#[test]
fn a_run_does_not_write_over_its_input() {
    let scratch = Scratch::new();
    let original = fs::read(INPUTS).unwrap();
    let inputs = scratch.file("inputs.json", &original);
    let link = scratch.path("link.json");
    symlink(&inputs, &link).unwrap();
    for output in [&inputs, &link] {
        strew(&["run", GRAPH, "-i", &inputs, "-o", output]).said(1, &[output, "is read by this run"]);
        assert_eq!(fs::read(&inputs).unwrap(), original);
    }
}
