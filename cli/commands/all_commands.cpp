#include "cli/command.h"

namespace culprit::cli {

// Each is defined in the file of its name.
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_watch_command();
std::unique_ptr<Command> make_check_command();
std::unique_ptr<Command> make_report_command();
std::unique_ptr<Command> make_diff_command();
std::unique_ptr<Command> make_fix_command();
std::unique_ptr<Command> make_summary_command();
std::unique_ptr<Command> make_explain_command();
std::unique_ptr<Command> make_init_command();
std::unique_ptr<Command> make_doctor_command();
std::unique_ptr<Command> make_completion_command();
std::unique_ptr<Command> make_import_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_hook_command();

std::vector<std::unique_ptr<Command>> all_commands() {
  std::vector<std::unique_ptr<Command>> commands;
  commands.push_back(make_run_command());
  commands.push_back(make_watch_command());
  commands.push_back(make_check_command());
  commands.push_back(make_fix_command());
  commands.push_back(make_summary_command());
  commands.push_back(make_report_command());
  commands.push_back(make_diff_command());
  commands.push_back(make_explain_command());
  commands.push_back(make_init_command());
  commands.push_back(make_import_command());
  commands.push_back(make_export_command());
  commands.push_back(make_doctor_command());
  commands.push_back(make_completion_command());
  commands.push_back(make_hook_command());
  return commands;
}

}  // namespace culprit::cli
