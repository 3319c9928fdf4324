//! Reads case files.

use std::path::Path;

use super::case::Case;
use super::checks::{Checks, Tensors, Trial};
use super::compare::Tolerance;
use crate::error::{Code, Result, ensure, fault};
use crate::format::json::{self, Json, Kind, Object};
use crate::format::{InputFile, read_all};
use crate::lowered::Model;
use crate::opset::Registry;

pub(super) fn load(path: &Path) -> Result<Vec<Case>> {
    let file = InputFile::new(path);
    file.read_json(|json| read_cases(json, &file))
}

/// Other JSON, such as a graph or tensors, holds no case here, instead of being an error.
pub(super) fn load_if_cases(path: &Path) -> Result<Vec<Case>> {
    let file = InputFile::new(path);
    file.read_json(|json| if holds_cases(json)? { read_cases(json, &file) } else { Ok(Vec::new()) })
}

fn holds_cases(json: Json) -> Result<bool> {
    let is_case = |json: Json| {
        if json.kind() != Kind::Object {
            return Ok(false);
        }
        let object = json.object()?;
        Ok(object.has("graph") || object.has("error"))
    };
    match json.kind() {
        Kind::List => Ok(json.items(is_case)?.contains(&true)),
        _ => is_case(json),
    }
}

fn read_cases(json: Json, file: &InputFile) -> Result<Vec<Case>> {
    let stem = file.stem();
    if json.kind() != Kind::List {
        return Ok(vec![read_case(json, stem.into_owned(), file.path)?]);
    }
    let mut number = 0;
    json.items(|case| {
        number += 1;
        read_case(case, format!("{stem} {number}"), file.path)
    })
}

fn read_case(json: Json, default_name: String, path: &Path) -> Result<Case> {
    let case = json.object_with(&[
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
    // A case without a graph must not pass for one that expects a `parse` error.
    case.required("graph", Ok)?;
    Ok(Case {
        name: case.optional("name", Json::string)?.unwrap_or(default_name),
        path: path.to_owned(),
        expected_error: case.optional("error", read_code)?,
        checks: read_checks(&case, path),
    })
}

fn read_code(json: Json) -> Result<Code> {
    let name = json.text()?;
    match Code::ALL.iter().find(|code| code.name() == name) {
        Some(&code) => Ok(code),
        None => {
            let known = Code::ALL.iter().map(|code| code.name());
            Err(fault!(Parse, "unknown error code `{name}`").suggest(&name, known))
        }
    }
}

fn read_checks(case: &Object, path: &Path) -> Result<Checks> {
    let folder = path.with_file_name("");
    let registry = Registry::new();
    let model = case.required("graph", |graph| match graph.kind() {
        Kind::Text => Model::read(&InputFile::new(&folder.join(&*graph.text()?)), &registry),
        _ => Model::from_json(graph, &registry),
    })?;
    let forward = read_trial(case, "inputs", "outputs", &model, &folder)?;
    let gradient = case.optional("grad", |grad| {
        let grad = grad.object_with(&["seeds", "expected", "tolerance"])?;
        read_trial(&grad, "seeds", "expected", &model, &folder)
    })?;
    // Expected values are never passed over: without inputs, the run says which are missing.
    let expects_gradients = gradient.as_ref().is_some_and(|gradient| !gradient.expected.is_empty());
    let runs = case.has("inputs") || !forward.expected.is_empty() || expects_gradients;
    let read_forms = |forms: Json| forms.fields(|node, form| Ok((node.to_owned(), form.string()?)));
    Ok(Checks {
        strict: case.or_default("strict", Json::flag)?,
        types: case.or_default("types", json::read_types)?,
        index_forms: case.or_default("index_forms", read_forms)?,
        trials: if runs { vec![forward] } else { Vec::new() },
        gradient,
        model,
    })
}

fn read_trial(
    fields: &Object,
    given_key: &str,
    expected_key: &str,
    model: &Model,
    folder: &Path,
) -> Result<Trial> {
    Ok(Trial {
        given: fields.or_default(given_key, |tensors| read_tensors(tensors, model, folder))?,
        expected: fields.or_default(expected_key, |tensors| read_tensors(tensors, model, folder))?,
        tolerance: fields.or_default("tolerance", read_tolerance)?,
    })
}

/// The tensors themselves, or the path of a file of them.
fn read_tensors(json: Json, model: &Model, folder: &Path) -> Result<Tensors> {
    if json.kind() == Kind::Text {
        return read_all(&InputFile::new(&folder.join(&*json.text()?)), &model.signature()?);
    }
    json.fields(|name, tensor| {
        let declared = model.type_of(name);
        Ok((name.to_owned(), json::read_tensor(tensor, declared)?))
    })
}

fn read_tolerance(json: Json) -> Result<Tolerance> {
    let bound = |json: Json| {
        let bound = json.number()?.to_f64();
        ensure!((0.0..).contains(&bound), Parse, "a tolerance is {bound}, but must be at least 0");
        Ok(bound)
    };
    let bounds = json.object_with(&["rtol", "atol"])?;
    Ok(Tolerance { relative: bounds.or_default("rtol", bound)?, absolute: bounds.or_default("atol", bound)? })
}
