//! Statistics that a burst of noise does not move.

use serde::Serialize;

/// The middle of some figures, and the range of their middle half.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub lower_quartile: f64,
    pub upper_quartile: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Self {
        let [lower_quartile, median, upper_quartile] =
            [0.25, 0.5, 0.75].map(|share| quantile(values, share));
        Self {
            median,
            lower_quartile,
            upper_quartile,
        }
    }

    /// Of the ratios within each round, so that a slow spell of the machine cancels out.
    pub fn of_ratios(ours: &[f64], theirs: &[f64]) -> Self {
        Self::of(
            &ours
                .iter()
                .zip(theirs)
                .map(|(ours, theirs)| ours / theirs)
                .collect::<Vec<_>>(),
        )
    }
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else {
        return f64::NAN;
    };
    let place = share * last as f64;
    let below = sorted[place.floor() as usize];
    let above = sorted[place.ceil() as usize];
    below + (above - below) * place.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_ignores_an_outlier() {
        assert_eq!(median(&[3.0, 1000.0, 1.0]), 3.0);
        assert_eq!(median(&[4.0, 1.0, 2.0, 1000.0]), 3.0);
        let spread = Spread::of(&[5.0, 1.0, 4.0, 2.0, 3.0]);
        assert_eq!(
            spread,
            Spread {
                median: 3.0,
                lower_quartile: 2.0,
                upper_quartile: 4.0
            }
        );
    }

    #[test]
    fn ratio_pairs_the_figures_of_one_round() {
        // The medians alone would give 20 / 2.
        assert_eq!(
            Spread::of_ratios(&[2.0, 20.0, 40.0], &[1.0, 2.0, 20.0]).median,
            2.0
        );
    }
}
