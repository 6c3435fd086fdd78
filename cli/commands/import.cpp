#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "base/temporary_folder.h"
#include "base/write_file.h"
#include "cli/command.h"
#include "cli/console/console.h"
#include "cli/import/comparison.h"
#include "cli/import/helper.h"
#include "cli/import/missing_ops.h"
#include "cli/output/output_file.h"
#include "probes/core/secrets.h"

namespace culprit::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kWeights = "model.safetensors";

/// The weights come first, so that no config is left without them.
const std::pair<const char*, const OutputKind&> kImportedFiles[] = {{kWeights, kImportedWeights},
                                                                    {kConfig, kImportedConfig}};

void print_list(std::string_view heading, const std::vector<std::string>& items) {
  if (items.empty()) return;
  std::string text = fmt::format("{}:\n", heading);
  for (const std::string& item : items) text += fmt::format("  {}\n", item);
  write(Stream::Out, probes::mask_secrets(text));
}

class Import : public Command {
  Usage usage() override {
    return {
        "import",
        "Write a config and its weights from a PyTorch model",
        {"culprit import 'torchvision.models:resnet18(num_classes=10)' --input 2,3,224,224 --output resnet",
         "culprit import 'my_model.py:Net(vocab=500)' --input 8,128:int64 --weights last.pt --output net",
         "culprit import 'transformers:AutoModel.from_pretrained(\"gpt2\")' --input 2,64:int64 --output "
         "gpt2"},
        {{"MODEL", &model_, "MODULE:CALL or FILE.py:CALL"},
         {"--input SHAPE", &inputs_,
          "Required. One for each argument of forward: 2,3,224,224 or labels=8:int64"},
         {"--output DIR", &output_, "Required. The folder for config.json and model.safetensors"},
         {"--weights FILE", &weights_, "A checkpoint from torch.save, or a safetensors file"},
         {"--python PATH", &python_, "The interpreter that can build the model (default: python3)"},
         {"--force", &force_, "Replace the files of an earlier import"}}};
  }

  int run() override {
    check_folder();
    const TemporaryFolder work;
    const engine::Json result =
        run_helper(python_, work.folder(), {{"model", model_}, {"inputs", inputs_}, {"weights", weights_}});
    const engine::Config config = keep_files(work.folder());
    write(Stream::Out,
          fmt::format("wrote {} and {}\n", config.file.string(), (fs::path(output_) / kWeights).string()));

    const std::vector<std::string> untraced = result.at("untraced"),
                                   missing = missing_ops(config, result.at("tensor_members"));
    if (result.at("time_first")) {
      write(Stream::Out,
            "The model takes time first and its samples second, so the step transposes each batch.\n"
            "If you meant the first axis for the samples, the model mixes them: it may lack "
            "batch_first=True.\n");
    }
    print_list("Tracing could not keep these branches and effects", result.at("not_kept"));
    print_list("These could not be traced, so write them into the config yourself", untraced);
    print_list("The engine lacks these", missing);
    if (!untraced.empty() || !missing.empty()) return kExitFindings;

    print_list("These outputs are random in eval mode, so only their shapes are compared",
               result.at("random"));
    const Comparison comparison = compare_with_pytorch(work.folder() / "check.json", result.at("tolerance"));
    write(Stream::Out, comparison.summary + "\n");
    return comparison.agrees ? kExitClean : kExitFindings;
  }

  /// Before Python starts, which takes seconds.
  void check_folder() const {
    if (output_.empty()) throw InputError("--output is missing", "name the folder to write the config to");
    std::error_code error;
    for (const auto& [name, kind] : kImportedFiles) {
      const fs::path file = fs::path(output_) / name;
      if (fs::equivalent(file, weights_, error))
        throw InputError(file.string() + " is the checkpoint itself", "name another folder");
      require_replaceable(file, kind);
      if (!force_ && has_content(file))
        throw InputError(file.string() + " exists already",
                         "name another folder, or pass --force to replace it");
    }
    fs::path first_new = fs::absolute(output_) / kConfig;
    while (!fs::exists(first_new.parent_path(), error) && first_new.has_relative_path())
      first_new = first_new.parent_path();
    require_writable(first_new);
  }

  engine::Config keep_files(const fs::path& written) const {
    const fs::path folder = output_;
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) throw InputError(fmt::format("cannot make the folder {}: {}", output_, error.message()));
    for (const auto& [name, kind] : kImportedFiles)
      write_output(folder / name, kind, map_file(written / name).view);
    return engine::load_config(folder / kConfig);
  }

  std::string model_, output_, weights_, python_ = "python3";
  std::vector<std::string> inputs_;
  bool force_ = false;
};

}  // namespace

std::unique_ptr<Command> make_import_command() { return std::make_unique<Import>(); }

}  // namespace culprit::cli
