//! Newton steps, which maximise D over the free variables as active-set methods do (Scheinberg,
//! 2006). With a large C or a flat kernel, pair steps need millions of iterations for what one
//! factorisation gives.

use super::problem::Groups;
use super::smo::Block;
use super::state::State;
use crate::kernel::Precision;
use crate::linalg::{Cholesky, Regularisation, Symmetric};
use crate::{Context, Result};

/// Nominal nanoseconds for one factorisation.
pub fn least_work(free: usize) -> f64 {
    let free = free as f64;
    1000.0 + free * free * (3.0 + 0.01 * free)
}

/// Moves `free` to their optimum, fixing each one that meets a bound on the way. Returns its
/// nominal work.
pub fn step<T: Precision>(
    state: &mut State,
    free: &[usize],
    gradient: &[T],
    block: &Block<T>,
    context: Context,
) -> Result<f64> {
    // One variable of each group takes up the others' moves, which keeps the sum.
    let room = |at: usize| {
        (state.next_stop(at, true) - state.beta[at])
            .min(state.beta[at] - state.next_stop(at, false))
    };
    let groups = state.groups;
    let balancers = [0, 1].map(|group| {
        let members = free.iter().filter(|&&at| groups != Groups::None && groups.of(at) == group);
        members.copied().max_by(|&a, &b| room(a).total_cmp(&room(b)))
    });
    let moving: Vec<usize> =
        free.iter().copied().filter(|&at| !balancers.contains(&Some(at))).collect();
    let balancer = |at: usize| balancers[groups.of(at)];
    let relative =
        |at: usize, value: &dyn Fn(usize) -> f64| value(at) - balancer(at).map_or(0.0, value);
    let derivative = |at: usize| gradient[at].wide() + state.i_up[at];
    let mut reduced: Vec<f64> = moving.iter().map(|&at| relative(at, &derivative)).collect();

    let write_row = |number: usize, out: &mut [f64]| {
        let (row, other) =
            (block.row(moving[number]), balancer(moving[number]).map(|at| block.row(at)));
        let difference = |at: usize| row[at].wide() - other.map_or(0.0, |other| other[at].wide());
        let of_balancers = balancers.map(|at| at.map_or(0.0, difference));
        for (out, &at) in out.iter_mut().zip(&moving[number..]) {
            *out = difference(at) - of_balancers[groups.of(at)];
        }
    };
    // The ridge outweighs the values' rounding, which can make a flat direction look concave.
    let mut ridge = block.largest * T::ROUNDING * (8.0 + moving.len() as f64);
    let mut work = 0.0;
    let mut factor = None;
    for _ in 0..3 {
        work += least_work(moving.len());
        let matrix = Symmetric::from_rows(moving.len(), write_row)?;
        let shift = Regularisation::Shift { shift: ridge, least_pivot: 0.0 };
        factor = Cholesky::of(matrix, shift, context.part(0.0))?;
        if factor.is_some() || context.out_of_time() {
            break;
        }
        ridge *= 100.0;
    }
    let Some(mut factor) = factor else { return Ok(4.0 * work) };

    for _ in 0..moving.len() {
        let mut direction = reduced.clone();
        factor.solve(&mut direction);
        work += 100.0 + moving.len() as f64 * (15.0 + 0.15 * moving.len() as f64);
        let mut moves: Vec<(usize, f64)> =
            moving.iter().copied().zip(direction.iter().copied()).collect();
        for at in balancers.into_iter().flatten() {
            let others =
                moves[..moving.len()].iter().filter(|other| groups.of(other.0) == groups.of(at));
            moves.push((at, -others.map(|other| other.1).sum::<f64>()));
        }
        moves.retain(|&(_, rate)| rate != 0.0);
        if !moves.iter().all(|(_, rate)| rate.is_finite()) {
            break;
        }
        let reach =
            |&(at, rate): &(usize, f64)| (state.next_stop(at, rate > 0.0) - state.beta[at]) / rate;
        let length = moves.iter().map(reach).fold(1.0, f64::min);
        if length <= 0.0 {
            break;
        }
        moves.iter().for_each(|&(at, rate)| state.advance(at, length * rate));
        if length == 1.0 || balancers.into_iter().flatten().any(|at| !state.is_free(at)) {
            break;
        }
        for (number, &at) in moving.iter().enumerate() {
            reduced[number] -= length * (reduced[number] - ridge * direction[number]);
            if !state.is_free(at) {
                reduced[number] = 0.0;
                factor.remove(number);
            }
        }
        context.check()?;
        if context.out_of_time() {
            break;
        }
    }
    Ok(work)
}
