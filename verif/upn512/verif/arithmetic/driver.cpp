// Plays an array of cycles into the Verilated ALU and records its outputs.

#include <cstdint>
#include <cstring>

#include "Vupn_alu.h"

// The records of bench.py. BEAT_BYTES and RESULT_BYTES are the data and eight bytes for the other fields.
struct __attribute__((packed)) Stimulus {
    uint8_t i[BEAT_BYTES];
    uint8_t inject;
    uint8_t reset;
};

struct __attribute__((packed)) Response {
    uint8_t o[RESULT_BYTES];
    uint16_t failed;
    uint8_t corrected;
};

static void edge(Vupn_alu& alu) {
    alu.clk = 1;
    alu.eval();
    alu.clk = 0;
}

// Starts from one cycle of reset, with junk in every register and RAM word.
extern "C" void play(const Stimulus* stimulus, Response* response, uint64_t cycles) {
    VerilatedContext context;
    context.threads(1);
    context.randReset(2);
    context.randSeed(1);
    Vupn_alu alu(&context);
    static_assert(sizeof alu.i <= BEAT_BYTES && sizeof alu.o <= RESULT_BYTES);
    alu.clk = 0;
    alu.rst = 1;
    alu.eval();
    edge(alu);
    for (uint64_t cycle = 0; cycle < cycles; cycle++) {
        std::memcpy(&alu.i, stimulus[cycle].i, sizeof alu.i);
        alu.ecc_inject = stimulus[cycle].inject;
        alu.rst = stimulus[cycle].reset;
        alu.eval();
        std::memcpy(response[cycle].o, &alu.o, sizeof alu.o);
        response[cycle].failed = alu.failed;
        response[cycle].corrected = alu.ecc_corrected;
        edge(alu);
    }
    alu.final();
}
