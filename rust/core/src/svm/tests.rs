//! Each part against the optimality conditions or a plain computation.

mod fixtures;

use super::batch::batches;
use super::cache::Cache;
use super::certificate::{Claim, certify};
use super::formulation::{Examples, Formulation, Machine, Setting};
use super::member::Member;
use super::problem::{Groups, Problem};
use super::selection::{active_set, sample_violators, select_working_set};
use super::smo::{self, Block, Effort};
use super::solver::{Resources, Solver};
use super::state::{State, largest_gap};
use super::{Fit, Request, class_scores, terms_by_machine, train};
use crate::job::{Limits, unwatched};
use crate::kernel::{Combination, Map, Mapped, Measure, Source, Stored, between_vectors};
use crate::pool::Crew;
use crate::simd::at_every_level;
use crate::storage::Matrix;
use crate::{Context, Random, Stop};
use fixtures::*;
use std::sync::Arc;
use std::time::Duration;

#[test]
fn every_formulation_meets_its_optimality_conditions() {
    // One block in f64, one in f32, and working sets.
    for data in [40, 180, 700].map(Data::new) {
        for formulation in FORMULATIONS {
            let problem = formulation.problem(&data.examples, SETTING);
            let mut solver = data.solver(std::slice::from_ref(&problem), 1e-4);
            solve(&mut solver, 1e-4);
            let ending = solver.members[0].convergence;
            let state = data.state(&problem, &beta(&solver.members[0]));
            assert_eq!(ending.stop, Stop::Converged);
            assert!(violation(&problem, &state) <= 1.4e-4);
            assert_close(largest_gap(&state.violations()), violation(&problem, &state), 1e-15);
            // Each entry of the gradient may be off by the rounding of f32 values.
            let error = 1e-6 * state.beta.iter().map(|beta| beta.abs()).sum::<f64>();
            assert_close(ending.objective, state.objective(&problem.target), error);
        }
    }
}

#[test]
fn problems_in_step_each_meet_their_own_conditions() {
    let mut data = Data::new(600);
    for is_stored in [false, true] {
        if is_stored {
            let order: Vec<u32> = (300..600).chain(0..300).collect();
            let stored = unwatched(1, |it| Stored::new(data.source.clone(), &order, false, it));
            data.source = Arc::new(stored.unwrap());
        }
        for formulation in FORMULATIONS {
            let problem = |fold: usize| {
                let setting = Setting { c: [0.1, 2.0, 30.0][fold], ..SETTING };
                formulation.problem(&data.without(fold, 3), setting)
            };
            let problems = [0, 1, 2].map(problem);
            let mut solver = data.solver(&problems, 1e-4);
            solve(&mut solver, 1e-4);
            for (problem, member) in problems.iter().zip(&solver.members) {
                assert_eq!(member.convergence.stop, Stop::Converged);
                assert!(violation(problem, &data.state(problem, &beta(member))) <= 1.4e-4);
            }
        }
    }
}

#[test]
fn opposite_labels_in_step_both_get_a_pair_among_ties() {
    let data = Data::new(900);
    let target = data.examples.target.iter().map(|it| -it).collect();
    let problems = [data.examples.clone(), Examples { target, ..data.examples.clone() }];
    let mut solver = data.solver(&problems.map(|it| CLASSES.problem(&it, SETTING)), 1e-4);
    solve(&mut solver, 1e-4);
    let [first, second] = [0, 1].map(|at| solver.members[at].convergence);
    assert_eq!([first.stop, second.stop], [Stop::Converged; 2]);
    assert_close(first.objective, second.objective, 1e-3);
}

#[test]
fn only_requests_that_share_a_kernel_and_most_rows_are_batched() {
    let (data, other) = (Data::new(60), Data::new(60));
    let fold = |data: &Data, fold, folds| Request {
        examples: data.without(fold, folds),
        ..data.request(CLASSES, 0)
    };
    let requests = [
        fold(&data, 0, 5),
        fold(&other, 1, 5),
        fold(&data, 1, 5),
        fold(&data, 0, 2),
        fold(&data, 1, 2),
    ];
    assert_eq!(batches(&requests, 1 << 30), [vec![0, 2], vec![1], vec![3], vec![4]]);
    assert_eq!(batches(&requests, 1000).len(), 5);
    let many: Vec<_> = (0..20).map(|at| fold(&data, at, 20)).collect();
    assert_eq!(batches(&many, 1 << 30).iter().map(Vec::len).collect::<Vec<_>>(), [16, 4]);
}

#[test]
fn a_sample_of_violators_has_the_free_variables_and_the_worst_pair() {
    let (_, state) = Data::new(1500).near_optimum(1.5);
    let violations = state.violations();
    let sample = sample_violators(&[(&state, &violations)], 40).unwrap();
    assert!((25..=80).contains(&sample.len()));
    assert!((0..1500).all(|at| !state.is_free(at as usize) || sample.contains(&at)));
    assert_eq!(largest_gap(&state.subset(&sample).violations()), largest_gap(&violations));
    assert_eq!(sample_violators(&[(&state, &violations)], 1500), None);
}

#[test]
fn sums_have_the_same_bits_fused_from_tiles_and_in_place() {
    let data = Data::new(203);
    let terms: Vec<_> = (0..203).step_by(3).map(|at| (at, f64::from(at).sin())).collect();
    at_every_level(|| {
        let rows = &data.examples.rows;
        let sums = |source: &dyn Source, copies: usize| {
            let mut outs = vec![vec![0.5; 203]; copies];
            let add = |it: Context| {
                let outs = outs.iter_mut().map(|out| &mut out[..]).collect();
                Combination::new(vec![terms.clone(); copies], None, it)?.add_to(
                    &source.fast(rows, it)?,
                    outs,
                    it,
                )
            };
            unwatched(1, add).unwrap();
            outs.remove(copies - 1)
        };
        let stored = unwatched(1, |it| Stored::new(data.source.clone(), rows, false, it)).unwrap();
        let fused = sums(&*data.source, 1);
        assert_eq!([sums(&*data.source, 2), sums(&stored, 3)], [&fused[..]; 2]);
        for (row, found) in (0..).zip(fused) {
            assert_close(found, 0.5 + data.sum(terms.iter().copied(), row), 1e-5);
        }
    });
}

#[test]
fn nu_lies_between_the_shares_of_errors_and_of_support_vectors() {
    let mut data = Data::new(100);
    data.examples.weights.fill(1.0);
    for formulation in [Formulation::NuClasses, Formulation::OneClass] {
        let setting = Setting { nu: 0.7, ..SETTING };
        let mut solver = data.solver(&[formulation.problem(&data.examples, setting)], 1e-4);
        let machines = unwatched(1, |it| formulation.solve(&mut solver, &[setting], it));
        let machine = machines.unwrap().remove(0);
        let is_error = |&row: &u32| match formulation {
            Formulation::OneClass => data.score(&machine, row) < -1e-3,
            _ => data.examples.target[row as usize] * data.score(&machine, row) < 1.0 - 1e-3,
        };
        assert!((50..=70).contains(&(0..100).filter(is_error).count()));
        assert!((70..=90).contains(&machine.terms.len()));
    }
}

#[test]
fn the_working_set_has_the_worst_violators_and_the_last_free_variables() {
    let (_, state) = Data::new(301).near_optimum(0.5);
    let free: Vec<u32> = (0..301).filter(|&at| state.is_free(at as usize)).take(2).collect();
    let worst = |key: &dyn Fn(usize) -> f64| {
        let mut order: Vec<u32> = (0..301).collect();
        order.sort_by(|&a, &b| key(b as usize).total_cmp(&key(a as usize)));
        order[..3].to_vec()
    };
    let up = worst(&|at| state.gradient[at] + state.i_up[at]);
    let low = worst(&|at| -state.gradient[at] - state.i_low[at]);
    let mut wanted = [up, low, free.clone()].concat();
    wanted.sort_unstable();
    wanted.dedup();
    assert_eq!(free.len(), 2);
    assert_eq!(select_working_set(&[(&state, &state.violations())], 8, &mut free.clone()), wanted);
}

#[test]
fn shrinking_keeps_exactly_the_variables_of_violating_pairs() {
    let (_, state) = Data::new(301).near_optimum(0.1);
    let violates = |i: usize, j: usize| {
        state.gradient[i] + state.i_up[i] >= state.gradient[j] + state.i_low[j]
    };
    let is_active = |&at: &usize| (0..301).any(|other| violates(at, other) || violates(other, at));
    let wanted: Vec<u32> = (0..301).filter(is_active).map(|at| at as u32).collect();
    assert!((2..150).contains(&wanted.len()));
    assert_eq!(active_set(&[(&state, &state.violations())], wanted.len() - 1), None);
    assert_eq!(active_set(&[(&state, &state.violations())], wanted.len()), Some(wanted));
}

#[test]
fn one_step_solves_two_variables_or_stops_on_the_bound() {
    let data = Data::new(2);
    let best = 2.0 / (2.0 - 2.0 * data.kernel(0, 1));
    let examples = Examples { weights: vec![1.0; 2], ..data.examples.clone() };
    for c in [0.5, 1e6] {
        let problem = CLASSES.problem(&examples, Setting { c, ..SETTING });
        let (mut state, mut effort) = (data.state(&problem, &[0.0; 2]), Effort::default());
        let mut cache = Cache::<f64>::new(&*data.source, 2, usize::MAX, None).unwrap();
        unwatched(1, |context| cache.complete(None, &[0, 1], context)).unwrap();
        let block = Block { cache: &cache, largest: 1.0 };
        unwatched(1, |it| smo::optimise(&mut state, &block, (1e-9, 99), &mut effort, it)).unwrap();
        assert_eq!((effort.iterations, state.beta[1]), (1, -state.beta[0]));
        assert_close(state.beta[0], best.min(c), if c < best { 0.0 } else { 1e-12 });
        let objective = data.state(&problem, &state.beta).objective(&problem.target);
        assert_close(effort.gain, objective, 1e-12);
    }
}

#[test]
fn a_cache_of_any_size_gives_the_same_gradient() {
    let data = Data::new(400);
    let problem = CLASSES.problem(&data.examples, SETTING);
    let gradient = |rows_kept: usize| {
        let mut cache = Cache::<f32>::new(&*data.source, 400, rows_kept * 448 * 4, None).unwrap();
        let mut state = data.state(&problem, &[0.0; 400]);
        for first in [0, 150, 50] {
            let moves: Vec<_> = (first..first + 250).map(|at| (at, -0.5)).collect();
            let add = |it: Context| {
                cache.add(Combination::new(vec![moves], None, it)?, &mut [&mut state], it)
            };
            unwatched(2, add).unwrap();
        }
        state.gradient
    };
    let moved = |at: u32| [0, 150, 50].iter().filter(|&&it| (it..it + 250).contains(&at)).count();
    let beta: Vec<f64> = (0..400).map(|at| 0.5 * moved(at) as f64).collect();
    let (uncached, exact) = (gradient(0), data.state(&problem, &beta).gradient);
    assert_eq!([gradient(200), gradient(400)], [&uncached[..]; 2]);
    uncached.iter().zip(exact).for_each(|(&found, wanted)| assert_close(found, wanted, 1e-3));
}

#[test]
fn the_certificate_sees_through_a_wrong_gradient() {
    let data = Data::new(100);
    let (problem, optimum) = data.near_optimum(1e-9);
    let holds = |state: &mut State| {
        let claim = Claim {
            state,
            target: &problem.target,
            tolerance: 1e-3,
            fixed: 1.0,
            rounded_share: 0.0,
        };
        unwatched(1, |context| certify(&*data.source, vec![claim], context)).unwrap().0[0]
    };
    assert!(holds(&mut optimum.clone()));
    let (_, rough) = data.near_optimum(0.3);
    assert!(violation(&problem, &rough) > 0.01);
    let mut flattered = State { gradient: vec![0.0; 100], ..rough.clone() };
    assert!(!holds(&mut flattered));
    assert_close(violation(&problem, &flattered), violation(&problem, &rough), 1e-12);
}

#[test]
fn a_path_ends_where_a_cold_start_does() {
    let data = Data::new(150);
    for formulation in FORMULATIONS {
        let last = Setting { c: 5.0, nu: 0.3, epsilon: 0.05, ..SETTING };
        let problem = formulation.problem(&data.examples, last);
        let mut solver = data.solver(&[formulation.problem(&data.examples, SETTING)], 1e-4);
        solve(&mut solver, 1e-4);
        solver.members[0].continue_with(problem.clone());
        solve(&mut solver, 1e-4);
        assert!(violation(&problem, &data.state(&problem, &beta(&solver.members[0]))) <= 1.4e-4);
    }
}

#[test]
fn units_take_the_scale_out_of_targets_and_weights() {
    let (data, scale) = (Data::new(60), 2f64.powi(-70));
    let scaled = |values: &[f64]| values.iter().map(|value| value * scale).collect::<Vec<_>>();
    let mut small = data.request(Formulation::Regression, 0);
    let Setting { c, epsilon, tolerance, .. } = SETTING;
    small.settings[0] =
        Setting { c: c * scale, epsilon: epsilon * scale, tolerance: tolerance * scale, ..SETTING };
    (small.examples.target, small.spread) = (scaled(&small.examples.target), scale);
    assert_eq!(fit(small).scores, scaled(&fit(data.request(Formulation::Regression, 0)).scores));
    let mut light = data.request(Formulation::OneClass, 0);
    light.examples.weights = scaled(&light.examples.weights);
    assert_eq!(fit(light).scores, scaled(&fit(data.request(Formulation::OneClass, 0)).scores));
}

#[test]
fn the_tolerance_tightens_where_fitted_values_are_small() {
    let data = Data::new(60);
    let solved = |follows_scores: bool| {
        let setting = Setting { c: 1e-4, tolerance: 1e-2, follows_scores, ..SETTING };
        fit(Request { settings: vec![setting], ..data.request(Formulation::Regression, 0) })
    };
    let (plain, tight) = (solved(false), solved(true));
    let mean = tight.scores.iter().sum::<f64>() / 60.0;
    let variance = tight.scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / 60.0;
    assert_eq!(plain.tolerance, 1e-2);
    assert!(tight.convergence.gap <= tight.tolerance && tight.tolerance <= 2e-3 * variance.sqrt());
}

#[test]
fn votes_come_first_and_decisions_break_their_ties() {
    let mut scores = [0.0; 3];
    class_scores(&[1e308, -0.1, -0.1], &mut scores);
    assert_eq!(scores.map(f64::round), [1.0, 2.0, 0.0]);
    class_scores(&[1.0, -3.0, 1.0], &mut scores);
    assert_eq!(scores, [1.0 + 2.0 / 9.0, 1.0, 1.0 - 2.0 / 9.0]);
}

#[test]
fn many_classes_are_scored_by_the_machines_that_are_returned() {
    let data = Data::new(80);
    let settings = vec![Setting { c: 0.1, ..SETTING }, SETTING];
    let requests =
        [3, 4].map(|it| Request { settings: settings.clone(), ..data.request(CLASSES, it) });
    let paths = unwatched(2, |context| train(&requests, 0.25, context)).unwrap();
    for (path, classes) in paths.iter().zip([3, 4]) {
        for fit in path {
            let machines = unwatched(1, |it| terms_by_machine(&fit.support, &fit.coefficients, it));
            let machines = machines.unwrap();
            for (row, found) in (0..).zip(fit.scores.chunks(classes)) {
                let sums = machines.iter().map(|terms| data.sum(terms.iter().copied(), row));
                let mut wanted = vec![0.0; classes];
                let decisions: Vec<f64> =
                    sums.zip(&fit.intercepts).map(|(sum, b)| sum + b).collect();
                class_scores(&decisions, &mut wanted);
                found
                    .iter()
                    .zip(wanted)
                    .for_each(|(&found, wanted)| assert_close(found, wanted, 1e-4));
            }
        }
        assert!(path[1].support_count < path[0].support_count);
    }
}

#[test]
fn leave_one_out_agrees_with_a_fit_for_each_row() {
    let data = Data::new(30);
    for (formulation, classes) in [(CLASSES, 2), (Formulation::Regression, 0)] {
        let request = || {
            let settings = vec![Setting { tolerance: 1e-9, ..SETTING }];
            Request { settings, ..data.request(formulation, classes) }
        };
        for (row, found) in fit(Request { leaves_out: true, ..request() }).scores.iter().enumerate()
        {
            let mut without = request();
            without.examples.rows.remove(row);
            without.examples.target.remove(row);
            without.examples.weights.remove(row);
            assert_close(*found, fit(without).scores[row], 1e-6);
        }
    }
}

#[test]
fn a_first_gradient_that_is_cut_short_leaves_a_region_of_about_nu() {
    let mut data = Data::new(640);
    data.examples.weights.fill(1.0);
    let problem = Formulation::OneClass.problem(&data.examples, SETTING);
    let mut solver = data.solver(&[problem], 1e-4);
    let machines = past_deadline(|it| Formulation::OneClass.solve(&mut solver, &[SETTING], it));
    let machine = machines.unwrap().remove(0);
    assert_eq!(
        (machine.convergence.stop, machine.convergence.gap),
        (Stop::TimeLimit, f64::INFINITY)
    );
    let outside = (0..640).filter(|&row| data.score(&machine, row) < 0.0).count();
    assert_close(outside as f64 / 640.0, SETTING.nu, 0.1);
}

#[test]
fn pairs_that_had_no_turn_are_tied() {
    let request = Data::new(80).request(Formulation::NuClasses, 5);
    let fit =
        past_deadline(|context| train(&[request], 0.25, context)).unwrap().remove(0).remove(0);
    assert_eq!((fit.convergence.stop, fit.support_count), (Stop::TimeLimit, 0));
    assert_eq!(fit.scores, [2.0; 80 * 5]);
}
