#include "probes/report/curve.h"

#include <cmath>

#include "probes/core/thinning.h"

namespace culprit::probes {

void add_point(Curve& curve, std::int64_t step, double value) {
  std::vector<double>& values = curve.values;
  for (; curve.stride < stride_at(step); curve.stride *= 2) {
    for (std::size_t i = 0; 2 * i < values.size(); ++i) values[i] = values[2 * i];
    values.resize((values.size() + 1) / 2);
  }
  if (step % curve.stride != 0) return;
  const auto place = static_cast<std::size_t>(step / curve.stride);
  if (place >= values.size()) values.resize(place + 1, NAN);
  values[place] = value;
}

}  // namespace culprit::probes
