// phasebake-run: predict, validate and time a bundle with no Python.
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "../src/backends.hpp"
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

CLI::App& add_command(CLI::App& app, const char* name, const char* summary, run::Arguments& arguments) {
    std::map<std::string, Backend> backends;
    for (const auto& backend : detail::kBackends) backends[backend.name] = backend.id;
    auto& options = arguments.options;
    auto& command = *app.add_subcommand(name, summary);
    command.add_option("bundle", arguments.bundle, "The folder that `phasebake export` wrote")->required();
    command.add_option("--k", options.k, "Number of phases");
    command.add_option_function<std::string>(
        "--size", [&](const auto& size) { options.size = parse_size(size); }, "HEIGHTxWIDTH");
    command
        .add_option_function<std::string>(
            "--backend",
            [&options, backends](const auto& backend) { options.backend = backends.at(backend); },
            "Default: the first compiled in of tensorrt, ort-cpu and openvino")
        ->check(CLI::IsMember(backends));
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
    bench.add_flag("--dense", arguments.dense, "Copy the dense map back too, and not just the labels");
    bench.add_flag("--json", arguments.json, "Print one JSON document");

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
