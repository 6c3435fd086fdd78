#include "cli/fix/fix.h"

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "cli/console/log.h"
#include "cli/output/reporter.h"
#include "cli/report/text_diff.h"
#include "probes/core/secrets.h"

namespace culprit::cli {

void show_diff(Stream stream, const std::function<std::string(int context)>& diff_with) {
  // `patch` cannot match a masked line, so a credential that is merely nearby is left out.
  std::string plain = diff_with(kUsualContext);
  if (probes::mask_secrets(plain) != plain) plain = diff_with(0);
  const std::string diff = probes::mask_secrets(plain);
  if (diff != plain) log_info("a credential is masked in this diff, so only --write can apply it");
  write(stream, is_terminal(stream) ? render_diff(diff, style_for(stream)) : diff);
}

void require_unchanged(const std::string& file, std::string_view text) {
  if (map_file(file).view != text)
    throw InputError(file + " changed during the run, so it was left as it is", "run the command again");
}

}  // namespace culprit::cli
