//! One class for each row (Crammer and Singer, 2001).

use super::Structure;
use crate::structured::block::argmax;
use crate::structured::{Entry, Form};
use crate::{Context, Result, ensure};

pub struct Multiclass {
    classes: usize,
    /// Truths by guesses. Without it, every mistake costs 1.
    losses: Option<Vec<f64>>,
}

impl Multiclass {
    pub fn new(classes: usize, losses: Option<Vec<f64>>) -> Result<Self> {
        let square = losses.as_ref().is_none_or(|losses| losses.len() == classes * classes);
        ensure!(square, "the losses are not {classes} x {classes}");
        Ok(Self { classes, losses })
    }

    fn loss(&self, truth: usize, guess: usize) -> f64 {
        match &self.losses {
            Some(losses) => losses[truth * self.classes + guess],
            None => f64::from(truth != guess),
        }
    }
}

impl Structure for Multiclass {
    fn ids(&self) -> usize {
        self.classes
    }

    fn row_cost(&self) -> f64 {
        2.0 * self.classes as f64
    }

    fn most_violated(
        &self,
        scores: &mut [f64],
        _: &[f64],
        truth: &[f64],
        form: Form,
        _: Context,
    ) -> Result<Vec<f64>> {
        let Some(truth) = truth.first().map(|&truth| truth as usize) else { return Ok(Vec::new()) };
        let (own, scores) = (scores[truth], &mut scores[..self.classes]);
        for (guess, score) in scores.iter_mut().enumerate() {
            *score = form.violation(self.loss(truth, guess), own - *score);
        }
        Ok(vec![argmax(scores) as f64])
    }

    fn difference(&self, row: usize, truth: &[f64], output: &[f64], out: &mut Vec<Entry>) -> f64 {
        let mut loss = 0.0;
        for (&truth, &guess) in truth.iter().zip(output).filter(|(truth, guess)| truth != guess) {
            let (truth, guess) = (truth as usize, guess as usize);
            out.extend([Entry::term(row, truth, 1.0), Entry::term(row, guess, -1.0)]);
            loss += self.loss(truth, guess);
        }
        loss
    }

    fn predict(&self, scores: &mut [f64], _: &[f64], out: &mut [f64], _: Context) -> Result<()> {
        out.iter_mut().for_each(|out| *out = argmax(&scores[..self.classes]) as f64);
        Ok(())
    }
}
