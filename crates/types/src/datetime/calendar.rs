pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The calendar repeats, weekdays included, every 400 years.
pub(super) const ERA_DAYS: i64 = 146_097;
/// From 0000-03-01 to 2000-01-01. Counting years from March puts the leap day last.
const MARCH_OF_YEAR_ZERO: i64 = 730_425;

/// A day by the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    pub fn from_days(days: i64) -> Civil {
        let days = days + MARCH_OF_YEAR_ZERO;
        let (era, day_of_era) = (days.div_euclid(ERA_DAYS), days.rem_euclid(ERA_DAYS));
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let months_from_march = (5 * day_of_year + 2) / 153;
        let month = (months_from_march + 2) % 12 + 1;
        let day = day_of_year - (153 * months_from_march + 2) / 5 + 1;
        Civil { year: era * 400 + year_of_era + i64::from(month <= 2), month, day }
    }

    pub fn new_year(year: i64) -> Civil {
        Civil { year, month: 1, day: 1 }
    }

    /// Days from 2000-01-01.
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let (era, year_of_era) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        era * ERA_DAYS + year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year - MARCH_OF_YEAR_ZERO
    }

    pub fn days_in_month(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month) && (1..=self.days_in_month()).contains(&self.day)
    }

    /// Keeps the day of the month, or takes the last day of a shorter month.
    pub fn add_months(self, months: i64) -> Civil {
        let months = self.year * 12 + self.month - 1 + months;
        let moved = Civil { year: months.div_euclid(12), month: months.rem_euclid(12) + 1, day: self.day };
        Civil { day: self.day.min(moved.days_in_month()), ..moved }
    }

    /// Sunday is 0.
    pub fn weekday(self) -> i64 {
        (self.days() + 6).rem_euclid(7)
    }

    /// Monday is 1 and Sunday 7.
    pub fn iso_weekday(self) -> i64 {
        (self.weekday() + 6) % 7 + 1
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Civil::new_year(self.year).days() + 1
    }

    /// The ISO year and week, which are those of the week's Thursday.
    pub fn iso_week(self) -> (i64, i64) {
        let thursday = Civil::from_days(self.days() + 4 - self.iso_weekday());
        (thursday.year, (thursday.day_of_year() + 6) / 7)
    }

    /// The year as written before AD or BC.
    pub fn year_of_era(self) -> i64 {
        if self.year > 0 { self.year } else { 1 - self.year }
    }
}
