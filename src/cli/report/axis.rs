//! Axes that start at zero and have round, labelled ticks.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};

use super::units::{grouped, time_unit};

const WAIT_TICKS: [(f64, &str); 10] = [
    (0.0, "0"),
    (10.0, "10 s"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (21_600.0, "6 h"),
    (86_400.0, "1 day"),
    (604_800.0, "1 week"),
    (2_592_000.0, "30 days"),
    (31_536_000.0, "1 year"),
];

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    pub end: f64,
    ticks: Vec<(f64, String)>,
    logarithmic: bool,
}

impl Axis {
    /// Ends at the first tick that is no less than `most`. Ticks are labelled in multiples of `unit`.
    fn scaled(title: String, most: f64, unit: f64, suffix: &str) -> Self {
        let most = if most > 0.0 { (most / unit).max(0.005) } else { 1.0 };
        let power = 10_f64.powf((most / 6.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0].into_iter().find(|s| s * power * 6.0 >= most).unwrap_or(10.0) * power;
        // Rounding error must not add a tick.
        let steps = (most / step - 1e-6).ceil() as u32;
        let values = (0..=steps).map(|index| f64::from(index) * step);
        let ticks = values.map(|value| (value * unit, grouped(value) + suffix)).collect();
        Self { title, end: f64::from(steps) * step * unit, ticks, logarithmic: false }
    }

    pub fn count(title: &str, most: f64) -> Self {
        match most {
            ..1e5 => Self::scaled(title.into(), most.max(1.0), 1.0, ""),
            ..1e6 => Self::scaled(format!("{title} (thousands)"), most, 1e3, ""),
            _ => Self::scaled(format!("{title} (millions)"), most, 1e6, ""),
        }
    }

    /// For fractions, where 1 is 100%.
    pub fn percent(title: &str, most: f64) -> Self {
        Self::scaled(title.into(), most, 0.01, "%")
    }

    /// For seconds, shown in the unit that suits `most`.
    pub fn time(title: &str, most: f64) -> Self {
        let (name, length) = time_unit(most);
        Self::scaled(format!("{title} ({name})"), most, length, "")
    }

    /// For seconds that range from none to weeks.
    pub fn log_time(title: &str, most: f64) -> Self {
        let ticks =
            WAIT_TICKS.into_iter().map(|(seconds, label)| (seconds, label.into())).collect();
        let axis =
            Self { title: format!("{title} (logarithmic)"), end: 0.0, ticks, logarithmic: true };
        axis.cut_at(most.max(10.0))
    }

    /// One unit for each row, with no ticks.
    pub fn rows(count: usize) -> Self {
        Self {
            title: String::new(),
            end: count.max(1) as f64,
            ticks: Vec::new(),
            logarithmic: false,
        }
    }

    pub fn cut_at(mut self, end: f64) -> Self {
        self.ticks.retain(|&(value, _)| value <= end);
        Self { end, ..self }
    }

    pub fn ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        self.ticks.iter().map(|(value, label)| (*value, label.as_str()))
    }

    pub fn label(&self, value: f64) -> String {
        self.ticks
            .iter()
            .find(|tick| tick.0 == value)
            .map(|tick| tick.1.clone())
            .unwrap_or_default()
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, &value: &f64, (from, to): (i32, i32)) -> i32 {
        let part =
            if self.logarithmic { value.ln_1p() / self.end.ln_1p() } else { value / self.end };
        from + (part.clamp(0.0, 1.0) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks
            .iter()
            .map(|&(value, _)| value)
            .filter(|_| !hint.weight().allow_light_points())
            .collect()
    }

    fn range(&self) -> Range<f64> {
        0.0..self.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<&str> {
        axis.ticks.iter().map(|(_, label)| label.as_str()).collect()
    }

    #[test]
    fn ticks_are_round_in_the_unit_shown() {
        let axis = Axis::time("wait", 7.5 * 3600.0);
        assert_eq!(
            (axis.title.as_str(), labels(&axis)),
            ("wait (h)", vec!["0", "2", "4", "6", "8"])
        );
        assert_eq!(
            labels(&Axis::percent("used", 1.0 + 1e-12)),
            ["0%", "20%", "40%", "60%", "80%", "100%"]
        );
    }

    #[test]
    fn an_axis_of_nothing_still_has_a_length() {
        assert_eq!(Axis::time("wait", 0.0).end, 1.0);
    }
}
