#include "kernels/cuda/command_stream.h"

#include <unordered_map>
#include <utility>

#include "kernels/cuda/check.h"

namespace culprit::kernels::cuda {
namespace {

/// The device starts on a stretch only when it is complete, so the first after a wait are short.
std::size_t length_of_stretch(std::size_t number) { return std::min<std::size_t>(4 + 4 * number, 32); }

/// How often a command runs at once before it is held back.
constexpr int kRunsBeforeHolding = 2;
/// Shapes that keep changing must not fill the memory. A graph counts as many commands.
constexpr std::size_t kMostRemembered = 1 << 16, kWeightOfGraph = 32;

}  // namespace

struct CommandStream::Command {
  cudaKernelNodeParams parameters(void** arguments) {
    *arguments = argument.data();
    return {.func = const_cast<void*>(kernel),
            .gridDim = dim3(grid.blocks),
            .blockDim = dim3(grid.threads),
            .kernelParams = arguments};
  }

  bool run(cudaStream_t stream) {
    if (work) return work();
    void* arguments = nullptr;
    const cudaKernelNodeParams launch = parameters(&arguments);
    check(cudaLaunchKernel(launch.func, launch.gridDim, launch.blockDim, launch.kernelParams, 0, stream));
    return true;
  }

  void run_again(cudaStream_t stream) {
    if (!run(stream)) throw std::runtime_error("a library declines a call that it has taken before");
  }

  std::function<bool()> work;  ///< Empty for a kernel of our own, which has the next three.
  const void* kernel = nullptr;
  Grid grid{};
  std::string argument;  ///< The latest.

  int runs = 0;
  bool is_declined = false;
  std::unordered_map<std::string, std::unique_ptr<Command>> followers;
  // Of the stretch that ends here.
  bool was_captured = false;  ///< With or without success.
  std::unique_ptr<Graph> graph;
};

struct CommandStream::Graph {
  struct KernelNode {
    Command* command;
    cudaGraphNode_t node;
    std::string argument;
  };

  void launch(cudaStream_t stream) {
    for (KernelNode& kernel : kernels) {
      if (kernel.argument == kernel.command->argument) continue;
      void* arguments = nullptr;
      const cudaKernelNodeParams parameters = kernel.command->parameters(&arguments);
      check(cudaGraphExecKernelNodeSetParams(executable.get(), kernel.node, &parameters));
      kernel.argument = kernel.command->argument;
    }
    check(cudaGraphLaunch(executable.get(), stream));
  }

  std::vector<KernelNode> kernels;
  std::unique_ptr<CUgraph_st, Destroy<cudaGraphDestroy>> captured;  ///< It owns the nodes.
  std::unique_ptr<CUgraphExec_st, Destroy<cudaGraphExecDestroy>> executable;
};

CommandStream::CommandStream(cudaStream_t stream, bool holds_back)
    : stream_(stream), holds_back_(holds_back) {}

CommandStream::~CommandStream() = default;

void CommandStream::launch_bytes(const void* kernel, Grid grid, std::string_view argument) {
  Command& command = next_command(Identity(Call::Kernel, kernel, grid.blocks, grid.threads));
  command.kernel = kernel;
  command.grid = grid;
  command.argument = argument;
  submit(command);
}

void CommandStream::add_to_batch(const void* kernel, const void* loop, std::size_t bytes, Grid grid,
                                 const portable::Footprint& footprint) {
  const auto collides = [&](const portable::Footprint& other) { return footprint.collides_with(other); };
  if (kernel != batch_kernel_ || !batch_.has_room_for(bytes) || std::ranges::any_of(footprints_, collides)) {
    close_batch();
    batch_kernel_ = kernel;
    batch_ = {};
    footprints_.clear();
  }
  batch_.add(loop, bytes, grid.blocks);
  footprints_.push_back(footprint);
  if (!holds_back_) close_batch();
}

void CommandStream::close_batch() {
  if (const void* kernel = std::exchange(batch_kernel_, nullptr))
    launch(kernel, {batch_.blocks(), Grid::kBlockThreads}, batch_);
}

bool CommandStream::call(const Identity& identity, std::function<bool()> work) {
  close_batch();
  Command& command = next_command(identity);
  // The first is kept, so that no plan whose address is in the identity can give way to another.
  if (!command.work) command.work = std::move(work);
  return submit(command);
}

CommandStream::Command& CommandStream::next_command(const Identity& identity) {
  if (last_ == nullptr) {
    if (remembered_ > kMostRemembered) {
      roots_.clear();
      remembered_ = stretch_ = 0;
    }
    if (stretch_ == roots_.size()) roots_.push_back(std::make_unique<Command>());
    last_ = roots_[stretch_++].get();
  }
  std::unique_ptr<Command>& command = last_->followers[identity.bytes()];
  if (!command) {
    command = std::make_unique<Command>();
    ++remembered_;
  }
  return *command;
}

bool CommandStream::submit(Command& command) {
  if (command.is_declined) return false;
  if (holds_back_ && command.runs >= kRunsBeforeHolding && held_.size() == length_) {
    held_.push_back(&command);
  } else {
    run_held();
    command.is_declined = !command.run(stream_);
    if (command.is_declined) return false;
    command.runs = std::min(command.runs + 1, kRunsBeforeHolding);
  }
  last_ = &command;
  if (++length_ == length_of_stretch(stretch_)) end_stretch();
  return true;
}

void CommandStream::run_held() {
  for (Command* command : std::exchange(held_, {})) command->run_again(stream_);
}

void CommandStream::flush() {
  close_batch();
  end_stretch();
}

void CommandStream::end_stretch() {
  Command* const end = std::exchange(last_, nullptr);
  length_ = 0;
  if (held_.empty()) return;
  if (!std::exchange(end->was_captured, true)) {
    end->graph = capture(held_);
    remembered_ += kWeightOfGraph;
  }
  if (!end->graph) return run_held();
  held_.clear();
  end->graph->launch(stream_);
}

void CommandStream::wait() {
  flush();
  stretch_ = 0;
  check(cudaStreamSynchronize(stream_));
  ++waits_;
}

/// Null if CUDA or a library refuses. The commands then run one by one, which raises any real fault again.
std::unique_ptr<CommandStream::Graph> CommandStream::capture(const std::vector<Command*>& commands) const {
  auto graph = std::make_unique<Graph>();
  bool succeeded = cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed) == cudaSuccess;
  try {
    for (Command* command : commands) {
      if (!succeeded) break;
      command->run_again(stream_);
      if (command->work) continue;
      cudaStreamCaptureStatus status{};
      const cudaGraphNode_t* latest = nullptr;
      const cudaGraphEdgeData* edges = nullptr;
      std::size_t count = 0;
      check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &latest, &edges, &count));
      succeeded = count == 1;
      if (succeeded) graph->kernels.push_back({command, *latest, command->argument});
    }
  } catch (const std::exception&) {
    succeeded = false;
  }
  cudaGraph_t captured = nullptr;
  cudaGraphExec_t executable = nullptr;
  succeeded = cudaStreamEndCapture(stream_, &captured) == cudaSuccess && succeeded &&
              cudaGraphInstantiate(&executable, captured, 0) == cudaSuccess;
  graph->captured.reset(captured);
  graph->executable.reset(executable);
  if (succeeded) return graph;
  cudaGetLastError();
  return nullptr;
}

}  // namespace culprit::kernels::cuda
