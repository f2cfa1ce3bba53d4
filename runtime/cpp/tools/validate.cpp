// Check a bundle's files, then each K and size on one backend.
#include <iostream>
#include <nlohmann/json.hpp>

#include "../src/text.hpp"
#include "commands.hpp"

namespace phasebake::run {
namespace {

using detail::join;
using detail::text;
using Json = nlohmann::ordered_json;

auto figures(const Agreement& verdict) {
    using Figure = std::pair<const char*, std::optional<double>>;
    return std::vector<Figure>{
        {"relative_l2", verdict.relative_l2},     {"gate", verdict.gate},
        {"largest_error", verdict.largest_error}, {"edge_shift", verdict.edge_shift},
        {"phase_loss", verdict.phase_loss},       {"label_agreement", verdict.label_agreement}};
}

Json to_json(const Predictor& predictor, const Agreement& verdict) {
    const auto& graph = predictor.info();
    Json row{{"k", graph.k},
             {"size", text(graph.size)},
             {"precision", graph.precision},
             {"description", predictor.description()},
             {"passed", verdict.passed()},
             {"failures", verdict.failures}};
    for (const auto& [name, value] : figures(verdict)) row[name] = value ? Json(*value) : Json();
    return row;
}

void print(const Predictor& predictor, const Agreement& verdict) {
    std::vector<std::string> shown;
    for (const auto& [name, value] : figures(verdict)) {
        if (value) shown.push_back(text(name, " ", *value));
    }
    std::cout << (verdict.passed() ? "pass  " : "FAIL  ") << predictor.description() << "\n      "
              << join(shown) << '\n';
    for (const auto& failure : verdict.failures) std::cout << "      " << failure << '\n';
}

}  // namespace

int validate(const Arguments& arguments) {
    const Bundle bundle(arguments.bundle);
    bundle.verify();
    auto options = arguments.options;
    options.self_check = SelfCheck::Never;  // a failure is reported below, with its figures
    const auto ks = options.k ? std::vector{*options.k} : bundle.ks();
    const auto sizes = options.size ? std::vector{*options.size} : bundle.sizes();

    bool passed = true;
    auto checks = Json::array();
    for (const auto size : sizes) {
        for (const int k : ks) {
            options.k = k;
            options.size = size;
            Predictor predictor(bundle, options);
            const auto verdict = predictor.validate(arguments.tolerance);
            passed &= verdict.passed();
            checks.push_back(to_json(predictor, verdict));
            if (!arguments.json) print(predictor, verdict);
        }
    }
    std::vector<std::string> notes;
    if (arguments.tolerance)
        notes.push_back(text("--tolerance replaced the relative L2 gates with ", *arguments.tolerance, "."));
    if (arguments.json) {
        std::cout << Json{{"passed", passed}, {"checks", checks}, {"notes", notes}}.dump(2) << '\n';
    } else {
        for (const auto& note : notes) std::cout << note << '\n';
    }
    return passed ? 0 : 1;
}

}  // namespace phasebake::run
