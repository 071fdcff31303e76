// A switch whose parts were Verilated apart. This file is only its wires.
#include <memory>
#include <vector>

#include "verilated_block.h"

namespace {

// Copies `bytes` bytes, or with 0 of them one bit.
struct Wire {
    uint8_t* target;
    const uint8_t* source;
    uint32_t bytes;
    uint16_t target_bit, source_bit;
};

struct TopPins {
#define DECLARE(pin) uint32_t pin;
    EACH_CONTROL_PIN(DECLARE)
};

class AssembledSwitch final : public SwitchBlock {
  public:
    TopPins top = {};
    std::vector<Beat> beats;  // of each port: what it receives, then what it sends
    std::vector<std::unique_ptr<Parts>> parts;
    std::vector<Wire> from_inputs, from_parts;

    PortPins pins(int port) override {
        Beat &received = beats[2 * port], &sent = beats[2 * port + 1];
        return {sent.data, &sent.control, received.data, &received.control};
    }

    bool clock(bool reset, Bus& bus) override {
        drive_bus(top, reset, bus);
        carry(from_inputs);
        for (auto& kind : parts) kind->clock();
        carry(from_parts);
        return sample_bus(top, bus);
    }

  private:
    static void carry(const std::vector<Wire>& wires) {
        for (const Wire& wire : wires) {
            if (wire.bytes == 1) *wire.target = *wire.source;
            else if (wire.bytes) memcpy(wire.target, wire.source, wire.bytes);
            else *wire.target ^= ((*wire.source >> wire.source_bit ^ *wire.target >> wire.target_bit) & 1) << wire.target_bit;
        }
    }
};

}  // namespace

extern "C" {

// Lists the addresses of the control pins, and then of each port's rxd, rxc, txd and txc.
AssembledSwitch* upn_assembled_new(int ports, uint64_t* addresses) {
    auto* assembled = new AssembledSwitch;
    tie_bus(assembled->top);
    assembled->beats.resize(2 * ports);
    const auto list = [&](const void* pin) { *addresses++ = reinterpret_cast<uintptr_t>(pin); };
#define LIST(pin) list(&assembled->top.pin);
    EACH_CONTROL_PIN(LIST)
    for (Beat& beat : assembled->beats) list(beat.data), list(&beat.control);
    return assembled;
}

void upn_assembled_join(AssembledSwitch* assembled, Parts** parts, int kinds, Wire* wires, int from_inputs, int all) {
    for (int kind = 0; kind < kinds; kind++) assembled->parts.emplace_back(parts[kind]);
    assembled->from_inputs.assign(wires, wires + from_inputs);
    assembled->from_parts.assign(wires + from_inputs, wires + all);
}
}
