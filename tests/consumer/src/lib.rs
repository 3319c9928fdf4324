#[test]
fn checks_a_graph_and_runs_case_files() -> strew::Result<()> {
    let graph = strew::Graph::load("../strew/examples/neighbours/graph.json")?;
    assert_eq!(graph.type_of("nodes")?.to_string(), "f32[4, 2]");
    strew::check_cases("../strew/examples", &strew::Options::default()).unwrap();
    Ok(())
}
