// The Verilated xPU with what stands around it in a chip: a memory, a load/store unit and a register bus.
#include <deque>
#include <map>
#include <memory>

#include "Vupn_xpu.h"
#include "channel.h"

namespace {

constexpr int RESET_CYCLES = 4, DECODE_ERROR = 3;

// Arrays of the user's, at addresses of the xPU's. It answers in order, one beat a cycle each way.
class Memory {
  public:
    explicit Memory(uint64_t latency) : latency(latency) {}

    void drive(Vupn_xpu& top, uint64_t now) {
        top.m_axi_arready = top.m_axi_awready = 1;
        top.m_axi_wready = !writes.empty();
        top.m_axi_bvalid = !answers.empty() && answers.front().due <= now;
        if (top.m_axi_bvalid) top.m_axi_bresp = answers.front().failed ? DECODE_ERROR : 0;
        const bool waiting = top.m_axi_rvalid;
        top.m_axi_rvalid = !reads.empty() && reads.front().due <= now;
        if (top.m_axi_rvalid && (!waiting || moved_on)) show(top, reads.front());
    }

    // With the inputs and outputs as they are just before the clock's edge.
    void sample(const Vupn_xpu& top, uint64_t now) {
        moved_on = top.m_axi_rvalid && top.m_axi_rready;
        if (moved_on && reads.front().step()) reads.pop_front();
        if (top.m_axi_bvalid && top.m_axi_bready) answers.pop_front();
        if (top.m_axi_wvalid && top.m_axi_wready) take(top, now);
        if (top.m_axi_arvalid) reads.push_back({top.m_axi_araddr, top.m_axi_arlen, top.m_axi_arsize, now + latency});
        if (top.m_axi_awvalid) writes.push_back({top.m_axi_awaddr, top.m_axi_awlen, top.m_axi_awsize});
    }

    struct Array {
        uint8_t* bytes;
        uint64_t size;
    };
    std::map<uint64_t, Array> arrays;

  private:
    struct Burst {
        uint64_t address;
        int left, size;
        uint64_t due = 0;
        bool failed = false;
        bool step() {
            address += uint64_t{1} << size;
            return left-- == 0;
        }
    };

    // The bytes from `address` to the end of its array, which starts on a beat.
    Array find(uint64_t address) const {
        auto after = arrays.upper_bound(address);
        if (after == arrays.begin()) return {nullptr, 0};
        const auto& [start, array] = *--after;
        return address - start < array.size ? Array{array.bytes + (address - start), array.size - (address - start)}
                                            : Array{nullptr, 0};
    }

    void show(Vupn_xpu& top, const Burst& burst) const {
        const Array found = find(burst.address);
        auto* lanes = reinterpret_cast<uint8_t*>(&top.m_axi_rdata);
        memset(lanes, 0, BEAT_BYTES);
        const uint64_t count = std::min(found.size, uint64_t{1} << burst.size);
        if (count) memcpy(lanes + burst.address % BEAT_BYTES, found.bytes, count);
        top.m_axi_rresp = count ? 0 : DECODE_ERROR;
        top.m_axi_rlast = burst.left == 0;
    }

    void take(const Vupn_xpu& top, uint64_t now) {
        Burst& burst = writes.front();
        const Array found = find(burst.address - burst.address % BEAT_BYTES);
        const auto* lanes = reinterpret_cast<const uint8_t*>(&top.m_axi_wdata);
        for (uint64_t strobes = top.m_axi_wstrb; strobes; strobes &= strobes - 1) {
            const uint64_t lane = __builtin_ctzll(strobes);
            if (lane < found.size) found.bytes[lane] = lanes[lane];
            burst.failed |= lane >= found.size;
        }
        if (!burst.step()) return;
        burst.due = now + latency;
        answers.push_back(burst);
        writes.pop_front();
    }

    const uint64_t latency;
    std::deque<Burst> reads, writes, answers;
    bool moved_on = false;
};

// An AXI4-Lite master. Accesses end in order, and those with a ticket are reported.
class RegisterBus {
  public:
    struct Access {
        uint32_t address, value;
        bool write;
        uint64_t ticket;
    };
    std::deque<Access> accesses;

    void drive(Vupn_xpu& top) {
        const bool offered = !accesses.empty() && !taken;
        top.s_axil_awvalid = top.s_axil_wvalid = offered && accesses.front().write;
        top.s_axil_arvalid = offered && !accesses.front().write;
        if (!offered) return;
        top.s_axil_awaddr = top.s_axil_araddr = accesses.front().address;
        top.s_axil_wdata = accesses.front().value;
    }

    void sample(const Vupn_xpu& top, Records& ended) {
        taken |= top.s_axil_awready || top.s_axil_arready;
        if (!top.s_axil_bvalid && !top.s_axil_rvalid) return;
        const Access access = accesses.front();
        if (!access.write) words.insert(words.end(), bytes_of(top.s_axil_rdata), bytes_of(top.s_axil_rdata) + 4);
        if (access.ticket) {
            ended.add({access.ticket, top.s_axil_bresp}, words);
            words.clear();
        }
        accesses.pop_front();
        taken = false;
    }

  private:
    static const uint8_t* bytes_of(const uint32_t& word) { return reinterpret_cast<const uint8_t*>(&word); }
    bool taken = false;
    std::vector<uint8_t> words;  // read since the last report
};

// An AXI4 master with one ID. It offers each burst as soon as the one before on its channel has been taken.
class LoadStoreUnit {
  public:
    struct Burst {
        uint64_t address;
        int beats, user, priority;
    };
    struct Beat {
        uint64_t data;
        uint8_t strobes;
        bool last;
    };
    std::deque<Burst> writes, reads;
    std::deque<Beat> beats;
    std::deque<uint64_t> write_tickets, read_tickets;

    void drive(Vupn_xpu& top) {
        if ((top.s_axi_awvalid = !writes.empty())) {
            const Burst& burst = writes.front();
            top.s_axi_awaddr = burst.address, top.s_axi_awlen = burst.beats - 1;
            top.s_axi_awuser = burst.user, top.s_axi_awqos = burst.priority;
        }
        if ((top.s_axi_arvalid = !reads.empty())) {
            const Burst& burst = reads.front();
            top.s_axi_araddr = burst.address, top.s_axi_arlen = burst.beats - 1;
            top.s_axi_aruser = burst.user, top.s_axi_arqos = burst.priority;
        }
        if ((top.s_axi_wvalid = !beats.empty())) {
            const Beat& beat = beats.front();
            top.s_axi_wdata = beat.data, top.s_axi_wstrb = beat.strobes, top.s_axi_wlast = beat.last;
        }
    }

    void sample(const Vupn_xpu& top, Records& ended) {
        if (top.s_axi_awvalid && top.s_axi_awready) writes.pop_front();
        if (top.s_axi_arvalid && top.s_axi_arready) reads.pop_front();
        if (top.s_axi_wvalid && top.s_axi_wready) beats.pop_front();
        if (top.s_axi_bvalid) {
            const auto* old = reinterpret_cast<const uint8_t*>(top.s_axi_buser.data());
            ended.add({write_tickets.front(), top.s_axi_buser[2]}, {old, old + 8});
            write_tickets.pop_front();
        }
        if (!top.s_axi_rvalid) return;
        const auto* word = reinterpret_cast<const uint8_t*>(&top.s_axi_rdata);
        loaded.insert(loaded.end(), word, word + 8);
        status = status ? status : top.s_axi_ruser;
        if (!top.s_axi_rlast) return;
        ended.add({read_tickets.front(), status}, loaded);
        read_tickets.pop_front();
        loaded.clear();
        status = 0;
    }

  private:
    std::vector<uint8_t> loaded;
    uint64_t status = 0;
};

class Accelerator final : public XpuBlock {
  public:
    Accelerator(uint64_t seed, uint64_t latency, const char* path, uint64_t period_ps)
        : memory(latency), context(random_context(seed)), waves(period_ps) {
        context->traceEverOn(path != nullptr);
        top = std::make_unique<Vupn_xpu>(context.get());
        Vupn_xpu& pins = *top;
        tie_bus(pins);
        pins.s_axi_awid = pins.s_axi_arid = pins.m_axi_bid = pins.m_axi_rid = pins.halt = 0;
        pins.s_axi_awsize = pins.s_axi_arsize = 3;
        pins.s_axi_awburst = pins.s_axi_arburst = pins.s_axi_bready = pins.s_axi_rready = pins.rst = 1;
        const Beat idle = filled_with(CHAR_IDLE);
#define UNPLUG(i) memcpy(&pins.p##i##_rxd, idle.data, BEAT_BYTES), memcpy(&pins.p##i##_rxc, &idle.control, BEAT_BYTES / 8);
        EACH_PLANE(UNPLUG)
        drive();
        for (int cycle = 0; cycle < RESET_CYCLES; cycle++) rising_edge(pins, no_lines);
        pins.rst = 0;
        waves.open(pins, path);
    }

    ~Accelerator() override { Verilated::threadContextp(context.get()); }

    LinkPins pins(int plane) override {
#define PINS(i) \
    case i: return {PORT_PINS(*top, p##i##_, ""), &top->p##i##_status, &top->p##i##_events};
        switch (plane) { EACH_PLANE(PINS) }
        return {};
    }

    bool clock(uint64_t cycle) override {
        const bool irq = top->irq;
        const size_t reported = ended.bytes.size();
        now = cycle;
        drive();
        memory.sample(*top, now);
        bus.sample(*top, ended);
        unit.sample(*top, ended);
        waves.clock(*top, no_lines, now);
        news[0] = top->irq;
        news[1] = ended.bytes.size();
        return (top->irq && !irq) || ended.bytes.size() != reported;
    }

    void halt(bool halted) { top->halt = halted; }

    Memory memory;
    RegisterBus bus;
    LoadStoreUnit unit;
    Records ended;
    uint64_t news[2] = {};  // `irq`, and the bytes in `ended`

  private:
    void drive() {
        memory.drive(*top, now);
        bus.drive(*top);
        unit.drive(*top);
    }

    std::unique_ptr<VerilatedContext> context;
    std::unique_ptr<Vupn_xpu> top;
    Waves waves;
    LineEdges no_lines;
    uint64_t now = 0;
};

}  // namespace

// The fabric that is given the xPU deletes it.
extern "C" {

Accelerator* upn_xpu_new(uint64_t seed, uint64_t latency, const char* waves, uint64_t period_ps) {
    return new Accelerator(seed, latency, waves, period_ps);
}
const uint64_t* upn_xpu_news(Accelerator* xpu) { return xpu->news; }
void upn_xpu_take_ended(Accelerator* xpu, uint8_t* target) {
    memcpy(target, xpu->ended.bytes.data(), xpu->ended.bytes.size());
    xpu->ended.bytes.clear();
    xpu->news[1] = 0;
}
void upn_xpu_map(Accelerator* xpu, uint64_t address, uint8_t* bytes, uint64_t size) {
    xpu->memory.arrays[address] = {bytes, size};
}
void upn_xpu_unmap(Accelerator* xpu, uint64_t address) { xpu->memory.arrays.erase(address); }
void upn_xpu_halt(Accelerator* xpu, bool halted) { xpu->halt(halted); }
void upn_xpu_register(Accelerator* xpu, uint32_t address, uint32_t value, bool write, uint64_t ticket) {
    xpu->bus.accesses.push_back({address, value, write, ticket});
}
void upn_xpu_load(Accelerator* xpu, uint64_t address, int beats, int user, int priority, uint64_t ticket) {
    xpu->unit.reads.push_back({address, beats, user, priority});
    xpu->unit.read_tickets.push_back(ticket);
}
void upn_xpu_store(Accelerator* xpu, uint64_t address, int beats, int user, int priority, uint64_t ticket,
                   const uint8_t* data, const uint8_t* strobes) {
    xpu->unit.writes.push_back({address, beats, user, priority});
    xpu->unit.write_tickets.push_back(ticket);
    for (int beat = 0; beat < beats; beat++) {
        xpu->unit.beats.push_back({0, strobes[beat], beat == beats - 1});
        memcpy(&xpu->unit.beats.back().data, data + 8 * beat, 8);
    }
}
}
