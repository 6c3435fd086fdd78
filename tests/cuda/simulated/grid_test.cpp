// The grids of the portable kernels, for shapes from real models. An H100 has 132 multiprocessors.
#include <dlfcn.h>

#include "kernels/gpu.h"
#include "kernels/portable/staging.h"
#include "tests/cuda/fakes/driver.h"
#include "tests/cuda/support.h"
#include "tests/support/catch.h"

using namespace culprit::kernels;
using namespace culprit::testing;

namespace {

using Blocks = std::vector<std::int64_t>;

std::unique_ptr<Backend> make_simulated_backend() {
  void* library = dlopen(beside_tests("fakes/libsimulated_cuda.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) FAIL(dlerror());
  const auto entry = reinterpret_cast<decltype(&culprit_cuda_module)>(dlsym(library, "culprit_cuda_module"));
  return entry(std::variant_size_v<Kernel>, sizeof(Kernel))->make_backend({});
}

class Gpu {
 protected:
  /// Nothing reads it.
  Array array(const Dims& shape, DType dtype = DType::Float32) {
    return contiguous_array(&spot_, dtype, shape);
  }
  Array image(const Dims& shape, DType dtype = DType::Float32) {
    return {&spot_, dtype, shape, channels_last_strides(shape)};
  }

  /// The number of blocks in each launch.
  Blocks blocks_of(const Kernel& kernel) {
    Blocks blocks;
    driver::dry_run = &blocks;
    backend_->launch(kernel);
    driver::dry_run = nullptr;
    return blocks;
  }

 private:
  std::unique_ptr<Backend> backend_ = make_simulated_backend();
  alignas(16) char spot_ = 0;
};

}  // namespace

TEST_CASE_METHOD(Gpu, "column sums fill a GPU") {
  CHECK(blocks_of(Reduce{ReduceOp::Sum, array({1, 768}), array({8192, 768})}) == Blocks{384});
  CHECK(blocks_of(Reduce{ReduceOp::Sum, array({1, 64, 1, 1}), image({32, 64, 56, 56})}) == Blocks{384});
  CHECK(blocks_of(Reduce{ReduceOp::Sum, array({1, 770}), array({8192, 770})}) == Blocks{987, 770});
}

TEST_CASE_METHOD(Gpu, "an embedding's gradient fills a GPU") {
  const Scatter gradient{ScatterOp::Add, array({50257, 768}), array({12288, 768}),
                         array({12288, 1}, DType::Int64)};
  CHECK(blocks_of(gradient) == Blocks{48, 48, 48, 48, 8192});
}

TEST_CASE_METHOD(Gpu, "max pooling's gradient has a thread for each packet") {
  const Dims pooled{8, 64, 56, 56};
  const MaxPoolBackward gradient{
      image({8, 64, 112, 112}), image(pooled), image(pooled, DType::Int32), {{3, 3}, {2, 2}, {1, 1}, {1, 1}}};
  CHECK(blocks_of(gradient) == Blocks{8 * 64 * 112 * 112 / 8 / 256});
}

TEST_CASE_METHOD(Gpu, "cumsum and argmax share a long axis among blocks") {
  const Dims line{1, 1 << 22};
  CHECK(blocks_of(Cumulate{ReduceOp::Sum, array(line), array(line), 1}) ==
        Blocks{1024, 64, 4, 1, 1, 1, 4, 64, 1024});
  CHECK(blocks_of(ArgReduce{{}, array({1, 1}, DType::Int64), array(line), 1}) == Blocks{1024, 1, 1024, 1});
  CHECK(blocks_of(ArgReduce{{}, array({64, 1}, DType::Int64), array({64, 50257}), 1}) ==
        Blocks{832, 1, 832, 1});
}

TEST_CASE_METHOD(Gpu, "a convolution that cuDNN declines fills a GPU in each pass") {
  const Array in = image({2, 16, 32, 32, 32}, DType::Float64),
              out = image({2, 32, 32, 32, 32}, DType::Float64);
  const Array weight = image({32, 16, 3, 3, 3}, DType::Float64);
  const ConvGeometry dilated{{1, 1, 1}, {2, 2, 2}, {2, 2, 2}};
  CHECK(blocks_of(Conv{out, in, weight, {}, dilated}) == Blocks{8192});
  CHECK(blocks_of(ConvBackwardData{in, out, weight, {}, dilated}) == Blocks{4096, 4096});
  CHECK(blocks_of(ConvBackwardWeights{weight, {}, out, in, dilated}) == Blocks{1026, 1026, 56, 54});
}
