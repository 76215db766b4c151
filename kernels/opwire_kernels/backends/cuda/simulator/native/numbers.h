// Arithmetic that kernels call instead of inlining, so that it is compiled only once.
#pragma once
#include <math.h>
#include <string.h>

#include "sim_abi.h"

float opwire_sim_widen_half(unsigned short bits) {
  unsigned exponent = bits >> 10 & 31, fraction = bits & 1023, wide;
  float value = fraction * 0x1p-24f;
  if (exponent) {
    wide = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    memcpy(&value, &wide, sizeof value);
  }
  return copysignf(value, 1 - (bits >> 14 & 2));
}

unsigned short opwire_sim_narrow(double value, int fraction, opwire_sim::Rounding rounding) {
  using namespace opwire_sim;
  if (value != value) return 0x7fff;
  Word bits;
  memcpy(&bits, &value, sizeof bits);
  unsigned sign = bits >> 48 & 0x8000, infinity = 0x7fff >> fraction << fraction;
  if (value == 0 || isinf(value)) return sign | (value == 0 ? 0 : infinity);

  int exponent = (int)(bits >> 52 & 2047) - 1023 + (0x3fff >> fraction);
  int dropped = 52 - fraction + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 60) dropped = 60;
  Word digits = (bits & ((1ULL << 52) - 1)) | 1ULL << 52, rest = (1ULL << dropped) - 1;
  bool outward = rounding == (sign ? DOWN : UP);
  digits += rounding == NEAREST ? rest / 2 + (digits >> dropped & 1) : outward ? rest : 0;
  // The leading digit, and any carry, add to the exponent.
  Word size = ((Word)(exponent < 1 ? 0 : exponent - 1) << fraction) + (digits >> dropped);
  if (size >= infinity) size = rounding == NEAREST || outward ? infinity : infinity - 1;
  return sign | size;
}

unsigned char opwire_sim_narrow_byte(double value, int fraction, bool saturate) {
  if (value != value) return 0x7f;
  // With 3 bits after the point there is no infinity, and what follows the largest value is NaN.
  int largest = fraction == 3 ? 0x7e : 0x7b, least_exponent = fraction == 3 ? -6 : -14;
  double size = fmin(fabs(value), 0x1p20);
  int exponent = size < ldexp(1, least_exponent) ? least_exponent : ilogb(size);
  int bits = ((exponent - least_exponent) << fraction) + lrint(ldexp(size, fraction - exponent));
  if (bits > largest && !saturate && fraction == 3) return 0x7f;
  return (signbit(value) ? 0x80 : 0) | (bits > largest ? largest + !saturate : bits);
}

double opwire_sim_sinpi(double x, int quarter_turns) {
  if (!isfinite(x)) return NAN;
  int quadrant;
  double angle = M_PI * remquo(x, 0.5, &quadrant);
  quadrant = (quadrant + quarter_turns) & 3;
  if (quadrant & 1) return quadrant == 1 ? cos(angle) : -cos(angle);
  if (angle == 0) return quarter_turns ? 0 : copysign(0, x);
  return quadrant == 0 ? sin(angle) : -sin(angle);
}

double opwire_sim_erfcx(double x) {
  if (!(x > 10)) return x < -27 ? INFINITY : exp(x * x) * (1 + fma(x, x, -(x * x))) * erfc(x);
  double continued = x;
  for (int term = 20; term > 0; --term) continued = x + term / 2.0 / continued;
  return M_2_SQRTPI / 2 / continued;
}

double opwire_sim_erfcinv(double y) {
  if (y > 1) return -opwire_sim_erfcinv(2 - y);
  if (y >= 0.5) return opwire_sim_erfinv(1 - y);
  if (!(y > 0)) return y == 0 ? INFINITY : NAN;
  // Newton's method on log(erfc), which is concave and does not underflow.
  double x = sqrt(-log(y));
  for (int step = 0; step < 8; ++step) {
    double scaled = opwire_sim_erfcx(x);
    x += (log(scaled) - x * x - log(y)) * scaled / M_2_SQRTPI;
  }
  return x;
}

double opwire_sim_erfinv(double y) {
  if (fabs(y) > 0.5) return copysign(opwire_sim_erfcinv(1 - fabs(y)), y);
  double x = y / M_2_SQRTPI;
  for (int step = 0; step < 5 && y != 0; ++step) x -= (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
  return x;
}
