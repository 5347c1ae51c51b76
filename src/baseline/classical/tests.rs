//! Compares with what `tests/reference/classical.py` got from scikit-learn and XGBoost.

use serde_json::Value;

use super::*;
use crate::baseline::fixtures;
use crate::data::Item;

#[derive(Deserialize)]
struct Reference {
    texts: Vec<String>,
    /// How many of the texts, from the first, were trained on.
    training: usize,
    features: Features,
    rows: Vec<Row>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    learner: String,
    settings: Value,
    weights: Vec<f64>,
    shares: Vec<Vec<f64>>,
    probabilities: Vec<Vec<f64>>,
}

/// The reference, our rows for its texts, and the number of columns.
fn reference() -> (Reference, Vec<Row>, usize) {
    let json = std::fs::read(fixtures::path("classical.json")).unwrap();
    let reference: Reference = serde_json::from_slice(&json).unwrap();
    let item = |text: &String| Item { text: text.clone(), ..Item::default() };
    let items: Vec<Item> = reference.texts.iter().map(item).collect();
    let training: Vec<&Item> = items[..reference.training].iter().collect();
    let (vectorizer, mut rows) = Vectorizer::fit(&reference.features, &training);
    rows.extend(items[reference.training..].iter().map(|item| vectorizer.row(item)));
    (reference, rows, vectorizer.columns())
}

fn agrees<L: Learner + DeserializeOwned>(tolerance: f64) {
    let (reference, rows, columns) = reference();
    let cases: Vec<&Case> = reference.cases.iter().filter(|c| c.learner == L::NAME).collect();
    assert!(cases.len() >= 2);
    for (number, case) in cases.into_iter().enumerate() {
        let target = |(&weight, shares): (_, &Vec<f64>)| Target { weight, shares: shares.clone() };
        let examples = fixtures::examples(case.weights.iter().zip(&case.shares).map(target));
        let problem = Problem::new(&rows, &Vec::from_iter(&examples), 0, columns).unwrap();
        let model = serde_json::from_value::<L>(case.settings.clone()).unwrap().fit(&problem, 0);
        for (row, expected) in rows.iter().zip(&case.probabilities) {
            let found = model.predict(row);
            let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance);
            assert!(close, "{}, case {number}: {found:?} is not {expected:?}", L::NAME);
        }
    }
}

#[test]
fn tf_idf_matches_scikit_learn() {
    let (reference, rows, _) = reference();
    for (found, expected) in rows.iter().zip(&reference.rows) {
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() < 1e-5));
    }
}

#[test]
fn the_linear_learners_match_scikit_learn() {
    agrees::<MultinomialNb>(1e-5);
    agrees::<BernoulliNb>(1e-5);
    agrees::<Svc>(1e-4);
    agrees::<Logistic>(1e-3);
}

#[test]
fn boosted_trees_match_xgboost() {
    agrees::<Boosting>(1e-4);
}

#[test]
fn the_mlp_learns_what_no_linear_model_can() {
    let corners: [Row; 4] = [vec![], vec![(0, 1.0)], vec![(1, 1.0)], vec![(0, 1.0), (1, 1.0)]];
    let examples = fixtures::examples([0, 1, 1, 0].map(|option| Target::certain(option, 2)));
    let problem = Problem::new(&corners, &Vec::from_iter(&examples), 0, 2).unwrap();
    let mlp: Mlp = toml::from_str("hidden = 16\nlearning_rate = 0.05").unwrap();
    let network = mlp.fit(&problem, 0);
    for (row, target) in &problem.rows {
        assert!(target.loss(&network.predict(row)) < 0.1);
    }
}
