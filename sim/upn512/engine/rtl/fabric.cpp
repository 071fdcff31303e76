// The loop that clocks the switches and the xPUs' links, and the functions that Python calls.
// The xPUs' links come first, and then the trunks. Channels are numbered 2 * link + (0 upwards, 1 downwards).
#include <memory>

#include "serial.h"
#include "xpu.h"

namespace {

struct Switch {
    std::unique_ptr<SwitchBlock> block;
    Bus bus = {};
    uint64_t reset_until = 0;
    bool irq = false;
};

// The switch and the port at each end of a link. An xPU's link has no lower switch.
struct Wiring {
    int32_t lower, lower_port, upper, upper_port;
};

// One end of a link, with the line clocks of the model that it belongs to.
struct End {
    PortPins pins;
    LineEdges* edges;
};

struct Channel {
    Monitor monitor;
#if PHY_LANES
    SerialLine line;
    int edges = 0;  // those that its clock still owes in this cycle
#else
    Noise noise;
#endif
};

// The same for every link. With a PHY, `line_rate` is the cycles of a line's clock in one of the core's.
struct Cabling {
    uint64_t delay;
    double codeword_loss, line_rate, ppm;
};

Beat sent_by(const PortPins& pins) {
    Beat beat;
    memcpy(beat.data, pins.txd, BEAT_BYTES);
    beat.control = 0;
    memcpy(&beat.control, pins.txc, BEAT_BYTES / 8);
    return beat;
}

// What Python reads in place after each call of `upn_advance`.
struct Progress {
    uint64_t now, arrival_bytes, drained, tap_bytes, answered, refused, value;
};

class Fabric {
  public:
    Fabric(SwitchBlock** blocks, int count, int ports, const Wiring* wiring, int links, const Cabling& cabling,
           uint64_t seed)
        : context(random_context(seed)), switches(count), ports(ports), delay(cabling.delay) {
        std::mt19937_64 seeds(seed);
        for (int number = 0; number < count; number++) switches[number].block.reset(blocks[number]);
        const auto end_at = [&](int number, int port) {
            return End{blocks[number]->pins(port), &blocks[number]->line_edges};
        };
        for (const Wiring* link = wiring; link < wiring + links; link++) {
            if (link->lower < 0) {
                xpus.push_back(std::make_unique<Xpu>(context.get(), xpus.size()));
                ends.push_back({xpus.back()->pins, &xpus.back()->line_edges});
            } else {
                ends.push_back(end_at(link->lower, link->lower_port));
            }
            ends.push_back(end_at(link->upper, link->upper_port));
            for (int direction = 0; direction < 2; direction++) {
#if PHY_LANES
                const double off = ((link->upper_port + direction) % 2 ? -1e-6 : 1e-6) * cabling.ppm;
                channels.push_back({Monitor(), SerialLine(seeds(), cabling.line_rate * (1 + off), delay)});
#else
                channels.push_back({Monitor(), Noise(seeds(), cabling.codeword_loss)});
#endif
            }
        }
        if (!PHY_LANES) cables.assign((delay + 1) * channels.size(), filled_with(CHAR_IDLE));
    }

    ~Fabric() { Verilated::threadContextp(context.get()); }

    // Before this the blocks drive their pins with whatever they started with, so the cables stay unplugged.
    void power_on(int reset_cycles) {
        for (int cycle = 0; cycle < reset_cycles; cycle++) {
            for (auto& xpu : xpus) {
                unplug(xpu->pins, xpu->line_edges);
                rising_edge(xpu->link, xpu->line_edges);
            }
            for (Switch& each : switches) {
                for (int port = 0; port < ports; port++) unplug(each.block->pins(port), each.block->line_edges);
                each.block->clock(true, each.bus);
            }
        }
        for (auto& xpu : xpus) xpu->link.rst = 0;
    }

    // Put an xPU in RTL on the links to its planes.
    void attach(XpuBlock* block, const int* links, int planes) {
        accelerators.emplace_back(block);
        for (int plane = 0; plane < planes; plane++) {
            const XpuBlock::LinkPins pins = block->pins(plane);
            Xpu& xpu = *xpus[links[plane]];
            xpu.replaced = true, xpu.status = pins.status, xpu.events = pins.events;
            ends[2 * links[plane]].pins = pins.line;
        }
    }

    // With a register access under way, news waits until it has ended.
    bool advance(uint64_t until) {
        const auto stop = [&] { return accessing ? progress.answered : news.any; };
        while (!stop() && progress.now < until) step();
        progress.arrival_bytes = news.arrivals.bytes.size();
        progress.drained = news.drained.size();
        progress.tap_bytes = tap.bytes.size();
        const bool stopped = stop();
        if (!accessing) news.any = false;
        return stopped;
    }

    std::unique_ptr<VerilatedContext> context;
    std::vector<Switch> switches;
    std::vector<std::unique_ptr<Xpu>> xpus;
    std::vector<std::unique_ptr<XpuBlock>> accelerators;
    std::vector<Channel> channels;
    Progress progress = {};
    News news;
    Records tap;
    bool tapping = false;
    Switch* accessing = nullptr;

  private:
    void step() {
        carry();
        for (auto& accelerator : accelerators) news.any |= accelerator->clock(progress.now);
        for (auto& xpu : xpus) xpu->clock(progress.now, news);
        for (Switch& each : switches) clock_switch(each);
        progress.now++;
    }

#if PHY_LANES
    void unplug(const PortPins& end, LineEdges& edges) {
        memset(end.rx_serdes, 0, 8 * PHY_LANES);
        edges.insert(edges.end(), {end.tx_clk, end.rx_clk});
    }

    // Each line clock's last edge in a cycle falls on the core's. Any others come before it.
    void carry() {
        int most = 0;
        for (size_t number = 0; number < channels.size(); number++) {
            Channel& channel = channels[number];
            const Beat beat = sent_by(ends[number].pins);
            channel.monitor.count(progress.now, beat);
            if (tapping) channel.monitor.copy(progress.now, beat, beat, number, tap);
            most = std::max(most, channel.edges = channel.line.edges());
        }
        for (int left = most; left > 0; left--) {
            for (size_t number = 0; number < channels.size(); number++) {
                const End &from = ends[number], &to = ends[number ^ 1];
                if (channels[number].edges >= left) channels[number].line.carry(from.pins, *from.edges, to.pins, *to.edges);
            }
            if (left == 1) break;
            for (auto& xpu : xpus) rising_edge(xpu->link, xpu->line_edges, false);
            for (Switch& each : switches) each.block->clock_lines();
        }
    }
#else
    void unplug(const PortPins& end, LineEdges&) { drive(end, filled_with(CHAR_IDLE)); }

    void carry() {
        const uint64_t now = progress.now;
        Beat* entering = &cables[now % (delay + 1) * channels.size()];
        Beat* leaving = &cables[(now + 1) % (delay + 1) * channels.size()];
        for (size_t number = 0; number < channels.size(); number++) {
            entering[number] = sent_by(ends[number].pins);
            drive(ends[number ^ 1].pins, arrive(number, leaving[number]));
        }
    }

    const Beat& arrive(size_t number, Beat& beat) {
        Channel& channel = channels[number];
        const uint64_t now = progress.now;
        channel.monitor.count(now, beat);
        if (tapping || channel.noise.strikes(now)) {
            const Beat clean = beat;
            if (channel.noise.strikes(now)) channel.noise.damage(now, beat);
            if (tapping) channel.monitor.copy(now - delay, clean, beat, number, tap);
        }
        return beat;
    }

    static void drive(const PortPins& end, const Beat& beat) {
        memcpy(end.rxd, beat.data, BEAT_BYTES);
        memcpy(end.rxc, &beat.control, BEAT_BYTES / 8);
    }
#endif

    void clock_switch(Switch& each) {
        Bus& bus = each.bus;
        const Bus before = bus;
        const bool reset = progress.now < each.reset_until;
        if (reset) bus.awvalid = bus.wvalid = bus.arvalid = false;
        const bool irq = each.block->clock(reset, bus);
        bus.awvalid = before.awvalid && (reset || !before.awready);
        bus.wvalid = before.wvalid && (reset || !before.wready);
        bus.arvalid = before.arvalid && (reset || !before.arready);
        if (accessing == &each && before.answered && !reset) {
            progress.answered = true;
            progress.refused = before.refused;
            progress.value = before.read_data;
        }
        news.any |= irq && !each.irq;
        each.irq = irq;
    }

    const int ports;
    const uint64_t delay;
    std::vector<End> ends;     // the sender of each channel
    std::vector<Beat> cables;  // `delay + 1` cycles of every channel, as a ring
};

void move_out(Records& records, uint8_t* target) {
    memcpy(target, records.bytes.data(), records.bytes.size());
    records.bytes.clear();
}

}  // namespace

extern "C" {

Fabric* upn_new(SwitchBlock** blocks, int count, int ports, const Wiring* wiring, int links, uint64_t delay,
                double codeword_loss, double line_rate, double ppm, uint64_t seed) {
    return new Fabric(blocks, count, ports, wiring, links, {delay, codeword_loss, line_rate, ppm}, seed);
}
void upn_delete(Fabric* fabric) { delete fabric; }
void upn_power_on(Fabric* fabric, int reset_cycles) { fabric->power_on(reset_cycles); }
void upn_attach(Fabric* fabric, XpuBlock* xpu, const int* links, int planes) { fabric->attach(xpu, links, planes); }
Progress* upn_progress(Fabric* fabric) { return &fabric->progress; }

bool upn_advance(Fabric* fabric, uint64_t until, uint64_t low_water) {
    fabric->news.low_water = low_water;
    return fabric->advance(until);
}
void upn_take_arrivals(Fabric* fabric, uint8_t* target) {
    move_out(fabric->news.arrivals, target);
    fabric->progress.arrival_bytes = 0;
}
void upn_take_drained(Fabric* fabric, uint32_t* target) {
    for (uint32_t queue : fabric->news.drained) {
        fabric->xpus[queue / Xpu::VCS]->listed[queue % Xpu::VCS] = false;
        *target++ = queue;
    }
    fabric->news.drained.clear();
    fabric->progress.drained = 0;
}
void upn_start_tapping(Fabric* fabric) { fabric->tapping = true; }
void upn_take_tap(Fabric* fabric, uint8_t* target) {
    move_out(fabric->tap, target);
    fabric->progress.tap_bytes = 0;
}

void upn_send(Fabric* fabric, int link, int vc, const uint8_t* frame, uint64_t length) {
    fabric->xpus[link]->send(vc, frame, length);
}
const uint64_t* upn_backlog(Fabric* fabric, int link) { return fabric->xpus[link]->backlog; }
const uint64_t* upn_link_counters(Fabric* fabric, int link) { return fabric->xpus[link]->counters; }
void upn_discard(Fabric* fabric, int link) { fabric->xpus[link]->discard(); }
void upn_hold(Fabric* fabric, int link, bool hold) { fabric->xpus[link]->holding = hold; }
void upn_deafen(Fabric* fabric, int link, bool deaf) { fabric->xpus[link]->deaf = deaf; }
void upn_configure(Fabric* fabric, int link, const uint8_t* settings, uint64_t length) {
    auto& pin = fabric->xpus[link]->link.settings;
    memset(&pin, 0, sizeof pin);
    memcpy(&pin, settings, std::min<uint64_t>(length, sizeof pin));
}
void upn_link_status(Fabric* fabric, int link, uint8_t* target, uint64_t length) {
    const Xpu& xpu = *fabric->xpus[link];
    memcpy(target, xpu.status, std::min<uint64_t>(length, sizeof xpu.link.status));
}
void upn_phy_status(Fabric* fabric, int link, uint8_t* target, uint64_t length) {
#if PHY_LANES
    const auto& pin = fabric->xpus[link]->link.phy_status;
    memcpy(target, &pin, std::min<uint64_t>(length, sizeof pin));
#endif
}

void upn_set_channel(Fabric* fabric, int channel, bool dark, double ber) {
#if PHY_LANES
    fabric->channels[channel].line.change(dark, ber);
#else
    fabric->channels[channel].noise.change(fabric->progress.now, dark, ber);
#endif
}
void upn_usage(Fabric* fabric, int channel, uint64_t* target) {
    const Monitor& monitor = fabric->channels[channel].monitor;
    target[0] = monitor.wire_bytes;
    target[1] = monitor.line_bytes / BEAT_BYTES;
    target[2] = monitor.frames;
}

void upn_reset(Fabric* fabric, int number, int cycles) {
    fabric->switches[number].reset_until = fabric->progress.now + cycles;
}
bool upn_irq(Fabric* fabric, int number) { return fabric->switches[number].irq; }
void upn_begin_access(Fabric* fabric, int number, uint32_t address, bool write, uint32_t value) {
    fabric->accessing = &fabric->switches[number];
    Bus& bus = fabric->accessing->bus;
    bus.address = address;
    bus.write_data = value;
    bus.awvalid = bus.wvalid = write;
    bus.arvalid = !write;
}
void upn_end_access(Fabric* fabric) {
    Bus& bus = fabric->accessing->bus;
    bus.awvalid = bus.wvalid = bus.arvalid = false;
    fabric->accessing = nullptr;
    fabric->progress.answered = false;
}
}
