//! Reads case files.

use std::path::Path;

use super::Case;
use super::case::{Checks, Run, Tensors};
use super::compare::Tolerance;
use crate::error::{Code, Result, ensure, fault};
use crate::format::json::{self, Json};
use crate::format::read_text;
use crate::ir::Graph;

/// With `only_if_cases`, other JSON such as a graph or tensors holds no case, instead of being an error.
pub(super) fn load(path: &Path, only_if_cases: bool) -> Result<Vec<Case>> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let cases = json::read(&read_text(path)?, |json| {
        let is_case = |json: &Json| json.get("graph").is_some() || json.get("error").is_some();
        let mut count = 0;
        match json.is_list() {
            true if only_if_cases && !json.items(|item| Ok(is_case(item)))?.contains(&true) => Ok(Vec::new()),
            false if only_if_cases && !is_case(json) => Ok(Vec::new()),
            true => json.items(|item| {
                count += 1;
                read_case(item, &format!("{stem} {count}"), path)
            }),
            false => Ok(vec![read_case(json, &stem, path)?]),
        }
    });
    cases.map_err(|error| error.in_file(path))
}

fn read_case(json: &Json, default_name: &str, path: &Path) -> Result<Case> {
    json.check_keys(&[
        "$schema",
        "name",
        "description",
        "graph",
        "inputs",
        "outputs",
        "types",
        "index_forms",
        "error",
        "strict",
        "grad",
        "tolerance",
    ])?;
    json.required("graph", |_| Ok(()))?;
    let error = json.optional("error", |code| {
        let name = code.text()?;
        let known = Code::NAMES.into_iter().find(|(_, known)| *known == name).map(|(code, _)| code);
        known.ok_or_else(|| {
            fault!(Parse, "unknown error code `{name}`").suggest(name, Code::NAMES.map(|(_, name)| name))
        })
    })?;
    let name = json.optional("name", Json::text)?.unwrap_or(default_name).to_owned();
    Ok(Case { name, path: path.to_owned(), error, checks: read_checks(json, path) })
}

fn read_checks(json: &Json, path: &Path) -> Result<Checks> {
    let graph = json.required("graph", |graph| match graph.text() {
        Ok(relative) => Graph::load(path.with_file_name("").join(relative)),
        Err(_) => json::read_graph(graph),
    })?;
    let run = read_run(json, ["inputs", "outputs"], &graph)?;
    let gradient = json.optional("grad", |grad| {
        grad.check_keys(&["seeds", "expected", "tolerance"])?;
        read_run(grad, ["seeds", "expected"], &graph)
    })?;
    // Expected values are never passed over: without inputs, the run says which are missing.
    let runs = json.get("inputs").is_some()
        || !run.expected.is_empty()
        || gradient.as_ref().is_some_and(|run| !run.expected.is_empty());
    let types =
        json.optional("types", |types| types.fields(|name, ty| Ok((name.to_owned(), json::read_type(ty)?))))?;
    let forms = json.optional("index_forms", |forms| {
        forms.fields(|name, form| Ok((name.to_owned(), form.text()?.to_owned())))
    })?;
    Ok(Checks {
        strict: json.optional("strict", Json::flag)?.unwrap_or(false),
        types: types.unwrap_or_default(),
        index_forms: forms.unwrap_or_default(),
        runs: Vec::from_iter(runs.then_some(run)),
        gradient,
        graph,
    })
}

fn read_run(json: &Json, [inputs, expected]: [&str; 2], graph: &Graph) -> Result<Run> {
    let tensors = |key: &str| -> Result<Tensors> {
        let read = |name: &str, tensor: &Json| {
            Ok((name.to_owned(), json::read_tensor(tensor, graph.type_of(name).ok())?))
        };
        json.optional(key, |tensors| tensors.fields(read)).map(Option::unwrap_or_default)
    };
    let bound = |json: &Json| {
        let bound = json.number()?.to_f64();
        ensure!((0.0..).contains(&bound), Parse, "a tolerance is {bound}, but must be at least 0");
        Ok(bound)
    };
    let tolerance = json.optional("tolerance", |json| {
        json.check_keys(&["rtol", "atol"])?;
        Ok(Tolerance {
            relative: json.optional("rtol", bound)?.unwrap_or(0.0),
            absolute: json.optional("atol", bound)?.unwrap_or(0.0),
        })
    })?;
    Ok(Run {
        inputs: tensors(inputs)?,
        expected: tensors(expected)?,
        tolerance: tolerance.unwrap_or_default(),
    })
}
