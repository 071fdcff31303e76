// All parts of one kind, for an assembled switch. "sizes.h" names the model and its pins.
#include <sys/mman.h>

#include <memory>
#include <string>
#include <vector>

#include "verilated_block.h"
#include MODEL_HEADER
#include STATE_HEADER

namespace {

constexpr size_t CACHE_LINE = 64;

// Asks Linux for a huge page at this address, since a large switch outgrows the TLB. It may decline.
void use_huge_page([[maybe_unused]] const void* address) {
#ifdef __linux__
    constexpr uintptr_t HUGE_PAGE = 2 << 20;
    constexpr int COLLAPSE = 25;  // MADV_COLLAPSE, which older headers lack
    madvise(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & -HUGE_PAGE), HUGE_PAGE, COLLAPSE);
#endif
}

class VerilatedParts final : public Parts {
  public:
    VerilatedParts(int count, uint64_t seed) : context(random_context(seed)) {
        for (int index = 0; index < count; index++) {
            models.push_back(std::make_unique<MODEL>(context.get(), std::to_string(index).c_str()));
            models.back()->clk = 0;
            models.back()->eval();
        }
        for (auto& model : models) use_huge_page(model->rootp->vlSymsp);
    }

    ~VerilatedParts() override { Verilated::threadContextp(context.get()); }

    void clock() override {
        LineEdges none;
        for (auto& model : models) {
            // A large switch outgrows the caches, and reading a part's registers in order is much faster than
            // missing them one by one. Verilator puts them before the RAMs.
            const auto* state = model->rootp->vlSymsp;
            for (size_t byte = 0; byte + RAM_BYTES < sizeof *state; byte += CACHE_LINE)
                static_cast<void>(reinterpret_cast<const volatile char*>(state)[byte]);
            rising_edge(*model, none);
        }
    }

    // The address and the bytes of each pin of each model.
    void list_pins(uint64_t* target) {
#define LIST(pin) *target++ = reinterpret_cast<uintptr_t>(&model->pin), *target++ = sizeof model->pin;
        for (auto& model : models) { EACH_PIN(LIST) }
    }

  private:
    std::unique_ptr<VerilatedContext> context;
    std::vector<std::unique_ptr<MODEL>> models;
};

}  // namespace

// The switch that is given the parts deletes them.
extern "C" Parts* upn_parts_new(int count, uint64_t seed, uint64_t* pins) {
    auto* parts = new VerilatedParts(count, seed);
    parts->list_pins(pins);
    return parts;
}
