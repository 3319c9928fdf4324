// Values travel as their bits. WGSL lets a driver assume that there is no NaN and flush subnormals, so
// floats are classified and compared as integers.

const ALL_ONES = 0xffffffffu;
const SKIPPED = ALL_ONES;
const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

// A compiler may also regroup and fuse float arithmetic, and take `x - x` for 0. The first two parameters are
// zeros, but it cannot know: so it sees neither where an operand came from, nor that two are the same.
fn float(a: u32) -> f32 { return bitcast<f32>(a ^ parameters[0]); }
fn second(a: u32) -> f32 { return bitcast<f32>(a ^ parameters[1]); }
fn bits(a: f32) -> u32 { return bitcast<u32>(a); }
fn is_nan(a: u32) -> bool { return (a & ~SIGN) > INFINITY; }

// Orders floats that are not NaN, with both zeros equal.
fn ordinal(a: u32) -> i32 { return select(i32(a), -i32(a & ~SIGN), a >= SIGN); }

fn equal_f32(a: u32, b: u32) -> bool { return !is_nan(a) && ordinal(a) == ordinal(b); }
fn less_f32(a: u32, b: u32) -> bool { return !is_nan(a) && !is_nan(b) && ordinal(a) < ordinal(b); }
// Whether `a` replaces `best` in a maximum, and in a minimum.
fn above_f32(a: u32, best: u32) -> bool { return less_f32(best, a) || (is_nan(a) && !is_nan(best)); }
fn below_f32(a: u32, best: u32) -> bool { return less_f32(a, best) || (is_nan(a) && !is_nan(best)); }
fn add_f32(a: u32, b: u32) -> u32 { return bits(float(a) + second(b)); }
fn sub_f32(a: u32, b: u32) -> u32 { return bits(float(a) - second(b)); }
// Kahan's sum, as its total and its excess.
fn add_compensated(sum: vec2<u32>, addend: u32) -> vec2<u32> {
    let term = sub_f32(addend, sum.y);
    let total = add_f32(sum.x, term);
    let excess = sub_f32(sub_f32(total, sum.x), term);
    return vec2(total, select(excess, 0u, (excess & INFINITY) == INFINITY));
}
// The product of a section's number and the updates, over the sections, rounded up. It must not overflow.
fn section_end(section: u32, sections: u32, updates: u32) -> u32 {
    return updates / sections * (section + 1u) + (updates % sections * (section + 1u) + sections - 1u) / sections;
}
fn mul_f32(a: u32, b: u32) -> u32 { return bits(float(a) * second(b)); }
fn div_f32(a: u32, b: u32) -> u32 { return bits(float(a) / second(b)); }
fn neg_f32(a: u32) -> u32 { return a ^ SIGN; }
fn abs_f32(a: u32) -> u32 { return a & ~SIGN; }
fn floor_f32(a: u32) -> u32 { return select(bits(floor(float(a))), a, is_nan(a)); }
fn ceil_f32(a: u32) -> u32 { return neg_f32(floor_f32(neg_f32(a))); }
fn round_f32(a: u32) -> u32 { return select((a & SIGN) | bits(round(float(a))), a, is_nan(a)); }
fn exp_f32(a: u32) -> u32 { return select(bits(exp(float(a))), a, is_nan(a)); }
fn sqrt_f32(a: u32) -> u32 { return select(bits(sqrt(float(a))), NAN, a > SIGN); }

fn absorbing_mul_f32(a: u32, b: u32) -> u32 {
    let product = mul_f32(a, b);
    return select(product, 0u, is_nan(product) && (abs_f32(a) == 0u || abs_f32(b) == 0u));
}

fn log_f32(a: u32) -> u32 {
    if (a & ~SIGN) == 0u { return SIGN | INFINITY; }
    if a >= INFINITY { return select(NAN, a, a == INFINITY); }
    return bits(log(float(a)));
}

fn expm1_f32(a: u32) -> u32 {
    if abs_f32(a) >= bits(0.5) { return bits(float(exp_f32(a)) - 1.0); }
    // Taylor's series. A loop would count against the iterations that a driver allows a fold.
    let x = float(a);
    let tail = 1.0 + x / 5.0 * (1.0 + x / 6.0 * (1.0 + x / 7.0 * (1.0 + x / 8.0)));
    return bits(x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * tail))));
}

// WGSL's own takes a difference of exponentials, which cancels near 0.
fn tanh_f32(a: u32) -> u32 {
    if is_nan(a) || abs_f32(a) < bits(1e-4) { return a; }
    if abs_f32(a) > bits(10.0) { return (a & SIGN) | bits(1.0); }
    let grown = float(expm1_f32(bits(2.0 * float(abs_f32(a)))));
    return (a & SIGN) | bits(grown / (grown + 2.0));
}

// WGSL's own has no result for a base that is not positive.
fn pow_f32(a: u32, b: u32) -> u32 {
    let base = a & ~SIGN;
    if (b & ~SIGN) == 0u || a == bits(1.0) { return bits(1.0); }
    if is_nan(a) || is_nan(b) { return NAN; }
    let whole = floor(float(b)) == float(b);
    let sign = select(0u, a & SIGN, whole && floor(float(b) * 0.5) != float(b) * 0.5);
    if base == 0u || base == INFINITY { return sign | select(0u, INFINITY, (base == 0u) == (b >= SIGN)); }
    if a >= SIGN && !whole { return NAN; }
    return sign | select(bits(pow(float(base), float(b))), base, base == bits(1.0));
}

// To the nearest f16, with ties to even.
fn round_half(a: u32) -> u32 {
    let magnitude = a & ~SIGN;
    if is_nan(a) { return a; }
    if magnitude < bits(6.103515625e-5) {
        return (a & SIGN) | bits(round(float(magnitude) * 16777216.0) * 5.9604644775390625e-8);
    }
    let rounded = (magnitude + 0xfffu + ((magnitude >> 13u) & 1u)) & ~0x1fffu;
    return (a & SIGN) | select(rounded, INFINITY, rounded > bits(65504.0));
}

fn equal_i32(a: u32, b: u32) -> bool { return a == b; }
fn less_i32(a: u32, b: u32) -> bool { return i32(a) < i32(b); }
fn above_i32(a: u32, best: u32) -> bool { return i32(a) > i32(best); }
fn below_i32(a: u32, best: u32) -> bool { return i32(a) < i32(best); }
fn add_i32(a: u32, b: u32) -> u32 { return a + b; }
fn sub_i32(a: u32, b: u32) -> u32 { return a - b; }
fn mul_i32(a: u32, b: u32) -> u32 { return a * b; }
fn div_i32(a: u32, b: u32) -> u32 { return u32(i32(a) / i32(b)); }
fn rem_i32(a: u32, b: u32) -> u32 { return a - div_i32(a, b) * b; }
fn neg_i32(a: u32) -> u32 { return 0u - a; }
fn abs_i32(a: u32) -> u32 { return select(a, 0u - a, a >= SIGN); }

fn mod_i32(a: u32, b: u32) -> u32 {
    let rest = rem_i32(a, b);
    return select(rest, rest + b, rest != 0u && (rest ^ b) >= SIGN);
}

fn equal_u32(a: u32, b: u32) -> bool { return a == b; }
fn less_u32(a: u32, b: u32) -> bool { return a < b; }
fn above_u32(a: u32, best: u32) -> bool { return a > best; }
fn below_u32(a: u32, best: u32) -> bool { return a < best; }
fn add_u32(a: u32, b: u32) -> u32 { return a + b; }
fn sub_u32(a: u32, b: u32) -> u32 { return a - b; }
fn mul_u32(a: u32, b: u32) -> u32 { return a * b; }
fn div_u32(a: u32, b: u32) -> u32 { return a / b; }
fn mod_u32(a: u32, b: u32) -> u32 { return a % b; }
fn rem_u32(a: u32, b: u32) -> u32 { return a % b; }
fn neg_u32(a: u32) -> u32 { return 0u - a; }
fn abs_u32(a: u32) -> u32 { return a; }

fn f32_to_i32(a: u32) -> u32 {
    if is_nan(a) { return 0u; }
    if (a & ~SIGN) >= bits(2147483648.0) { return select(~SIGN, SIGN, a >= SIGN); }
    return u32(i32(float(a)));
}

fn f32_to_u32(a: u32) -> u32 {
    if a > INFINITY { return 0u; }
    return select(u32(float(a)), ALL_ONES, a >= bits(4294967296.0));
}

// The signed 64-bit sum (high, low) over `count`, rounded down. A mean of words fits a word.
fn divide_wide(high: u32, low: u32, count: u32) -> u32 {
    let flip = select(0u, ALL_ONES, high >= SIGN);
    var rest = high ^ flip;
    var quotient = 0u;
    for (var bit = 32u; bit > 0u; bit--) {
        rest = (rest << 1u) | (((low ^ flip) >> (bit - 1u)) & 1u);
        quotient = (quotient << 1u) | u32(rest >= count);
        rest -= select(0u, count, rest >= count);
    }
    return quotient ^ flip;
}
