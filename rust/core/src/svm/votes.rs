//! One against one: the pairs of classes, and class scores from their decisions.

/// Every pair of classes, the earlier first. A decision above zero is for the later.
pub fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |earlier| (earlier + 1..classes).map(move |later| (earlier, later)))
}

/// Each class's votes, plus its summed decisions squeezed into (−⅓, ⅓) to break ties.
pub fn class_scores(decisions: impl Iterator<Item = f64>, scores: &mut [f64]) {
    let mut confidence = vec![0.0; scores.len()];
    scores.fill(0.0);
    for ((earlier, later), decision) in pairs(scores.len()).zip(decisions) {
        let vote = if decision == 0.0 { 0.5 } else { f64::from(decision > 0.0) };
        scores[later] += vote;
        scores[earlier] += 1.0 - vote;
        let summable = decision.clamp(-1e300, 1e300);
        confidence[later] += summable;
        confidence[earlier] -= summable;
    }
    for (score, sum) in scores.iter_mut().zip(confidence) {
        *score += sum / (3.0 * (sum.abs() + 1.0));
    }
}
