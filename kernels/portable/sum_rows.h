#pragma once

#include "kernels/portable/spread.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::portable {

template <class T>
struct SumRowsBody {
  T* out;
  const T *table, *weights;
  const Index *index, *starts;
  Index width, skipped;

  template <class Team>
  CULPRIT_BODY void operator()(Index bag, Team& team) const {
    accumulate(team, out + bag * width, width, [&](auto step) {
      for (Index next = starts[bag]; next < starts[bag + 1]; ++next) {
        if (index[next] == skipped) continue;
        const T* row = table + index[next] * width;
        const T weight = weights ? weights[next] : 1;
        step(width, [&](T total, Index i) { return total + weight * row[i]; });
      }
    });
  }
};

template <class Device>
void run(Device& device, const SumRows& kernel) {
  if (kernel.out.numel() == 0) return;
  const Index bags = kernel.out.shape[0], width = kernel.out.shape[1];
  with_float_type(kernel.out.dtype, [&]<class T>(T) {
    Staging staging(device.backend());
    spread_rows(device, bags, width, (kernel.index.numel() / bags + 1) * width,
                SumRowsBody<T>{staging.write_zeros<T>(kernel.out), staging.read<T>(kernel.table),
                               staging.read<T>(kernel.weights), staging.read<Index>(kernel.index),
                               staging.read<Index>(kernel.starts), width, kernel.skipped.value_or(-1)});
    staging.finish();
  });
}

}  // namespace culprit::kernels::portable
