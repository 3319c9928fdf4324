//! Division by a number that many dividends share, as a multiplication that vectorises.

/// For dividends below 2^31.
#[derive(Clone, Copy)]
pub(super) struct Divisor {
    divisor: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// `divisor` must be positive. Any from 2^31 on give the same results.
    pub fn new(divisor: usize) -> Divisor {
        let divisor = divisor.min(1 << 31) as u64;
        // Rounding up errs by less than the divisor, which this shift makes too little to change a quotient.
        let shift = 31 + divisor.next_power_of_two().ilog2();
        Divisor { divisor: divisor as u32, multiplier: (1u64 << shift).div_ceil(divisor) as u32, shift }
    }

    #[inline(always)]
    pub fn quotient(self, dividend: u32) -> u32 {
        ((u64::from(dividend) * u64::from(self.multiplier)) >> self.shift) as u32
    }

    #[inline(always)]
    pub fn remainder(self, dividend: u32) -> u32 {
        dividend - self.quotient(dividend) * self.divisor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_equals_division_next_to_multiples_and_at_the_ends() {
        const LAST: u32 = i32::MAX as u32;
        let mut random = fastrand::Rng::with_seed(0);
        let powers = (1..31).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
        let drawn: Vec<u32> = (0..2000).map(|_| (random.u32(..=LAST) >> random.u32(..31)).max(1)).collect();
        for divisor in powers.chain(drawn).chain([LAST, LAST + 1, u32::MAX]) {
            let fast = Divisor::new(divisor as usize);
            let multiple = LAST / divisor * divisor;
            for dividend in [0, 1, divisor - 1, divisor, multiple.saturating_sub(1), multiple, LAST] {
                let dividend = dividend.min(LAST);
                assert_eq!(fast.quotient(dividend), dividend / divisor, "{dividend} / {divisor}");
                assert_eq!(fast.remainder(dividend), dividend % divisor, "{dividend} % {divisor}");
            }
        }
    }
}
