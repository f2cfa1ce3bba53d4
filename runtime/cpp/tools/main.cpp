// phasebake-run: predict, validate and time a bundle with no Python.
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "../src/backends.hpp"
#include "../src/pixels.hpp"
#include "commands.hpp"

using namespace phasebake;

namespace {

constexpr int kRunFailed = 1;
constexpr int kWrongUsage = 2;

Size parse_size(const std::string& spelled) {
    std::istringstream stream(spelled);
    Size size;
    char separator = 0;
    stream >> size.height;
    if (stream && stream.eof()) return {size.height, size.height};
    stream >> separator >> size.width;
    if (!stream || !stream.eof() || (separator != 'x' && separator != 'X')) {
        throw InputError("'" + spelled + "' is not a size. Write HEIGHTxWIDTH, such as 360x480.");
    }
    return size;
}

/// An option whose value is the name of a row of the table.
template <class Table, class Target>
void add_choice(CLI::App& command, const char* flag, const Table& table, Target& target, const char* help) {
    std::map<std::string, decltype(table[0].id)> ids;
    for (const auto& row : table) ids[row.name] = row.id;
    command
        .add_option_function<std::string>(
            flag, [&target, ids](const auto& name) { target = ids.at(name); }, help)
        ->check(CLI::IsMember(ids));
}

void add_size(CLI::App& command, const char* flag, std::optional<Size>& target, const char* help) {
    command.add_option_function<std::string>(
        flag, [&target](const auto& size) { target = parse_size(size); }, help);
}

CLI::App& add_command(CLI::App& app, const char* name, const char* summary, run::Arguments& arguments) {
    auto& options = arguments.options;
    auto& command = *app.add_subcommand(name, summary);
    command.add_option("bundle", arguments.bundle, "The folder that `phasebake export` wrote")->required();
    command.add_option("--k", options.k, "Number of phases");
    add_size(command, "--size", options.size, "Only this size of the bundle, as HEIGHTxWIDTH");
    add_choice(command, "--backend", detail::kBackends, options.backend,
               "Default: the first compiled in of tensorrt, ort-cpu and openvino");
    command.add_option("--precision", options.precision, "Default: the backend's fastest for this bundle");
    command.add_option("--device", options.device, "The GPU's number");
    command.add_option("--threads", options.threads, "CPU threads; default: one per core");
    command.add_flag("--build", options.build_engine, "Build and store a TensorRT engine if none fits");
    command.add_option("--cache-dir", options.cache_dir, "A folder for engines and compiled models");
    command.add_flag("--allow-host-code", options.allow_host_code, "Trust version-compatible engines");
    return command;
}

int dispatch(int argc, char** argv) {
    run::Arguments arguments;
    CLI::App app("Run a phasebake bundle.", "phasebake-run");
    app.require_subcommand(1);

    auto& predict = add_command(app, "predict", "Write each image's labels or dense map", arguments);
    predict.add_option("images", arguments.images, "Image files")->required();
    predict.add_option("--out", arguments.out, "Folder for the results")->required();
    predict.add_flag("--npy", arguments.npy, "Write the dense map and the variance beside the labels");
    predict.add_option("--bit-depth", arguments.bit_depth, "How many bits 16-bit images use, such as 12")
        ->check(CLI::Range(8, 16));

    auto& validate =
        add_command(app, "validate", "Check each K and size against the reference outputs", arguments);
    validate.add_option("--tolerance", arguments.tolerance, "Replace the relative L2 gate");
    validate.add_flag("--json", arguments.json, "Print one JSON document");

    auto& bench = add_command(app, "bench", "Time whole frames, from host memory to host memory", arguments);
    bench.add_option("--runs", arguments.runs, "Timed runs")
        ->check(CLI::Range(1, 1000000))
        ->capture_default_str();
    bench.add_option("--warmup", arguments.warmup, "Untimed runs")
        ->check(CLI::Range(0, 1000000))
        ->capture_default_str();
    add_size(bench, "--frame", arguments.frame, "The frames' HEIGHTxWIDTH. Default: the bundle's own");
    add_choice(bench, "--input", detail::kOrders, arguments.input,
               "The frames' form. Default: the bundle's own");
    add_choice(bench, "--yuv", detail::kYuvCodings, arguments.yuv, "The matrix and range of nv12 and yuyv");
    bench.add_flag("--dense", arguments.dense, "Copy the dense map back too, and not just the labels");
    bench.add_flag("--json", arguments.json, "Print one JSON document");

    for (auto* command : {&predict, &bench}) {
        command->add_flag("--native-grid", arguments.options.native_grid,
                          "Leave the maps on the graph's own grid");
    }

    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : kWrongUsage;
    }
    if (predict) return run::predict(arguments);
    return validate ? run::validate(arguments) : run::bench(arguments);
}

}  // namespace

int main(int argc, char** argv) try { return dispatch(argc, argv); } catch (const std::exception& error) {
    std::cerr << "phasebake-run: " << error.what() << '\n';
    return dynamic_cast<const InputError*>(&error) ? kWrongUsage : kRunFailed;
}
