// The loop that clocks the switches and the xPUs' links, and the functions that Python calls.
// Links are numbered plane * ports + port, and channels 2 * link + (0 towards the switch, 1 from it).
#include <memory>

#include "xpu.h"

namespace {

struct Plane {
    std::unique_ptr<SwitchBlock> block;
    Bus bus = {};
    uint64_t reset_until = 0;
    bool irq = false;
};

struct Channel {
    Monitor monitor;
    Noise noise;
};

// What Python reads in place after each call of `upn_advance`.
struct Progress {
    uint64_t now, arrival_bytes, drained, tap_bytes, answered, refused, value;
};

class Fabric {
  public:
    Fabric(SwitchBlock** blocks, int plane_count, int ports, uint64_t delay, double codeword_loss, uint64_t seed)
        : context(random_context(seed)), planes(plane_count), ports(ports), delay(delay) {
        std::mt19937_64 seeds(seed);
        for (int plane = 0; plane < plane_count; plane++) {
            planes[plane].block.reset(blocks[plane]);
            for (int port = 0; port < ports; port++) {
                pins.push_back(blocks[plane]->pins(port));
                xpus.push_back(std::make_unique<Xpu>(context.get(), xpus.size()));
                for (int direction = 0; direction < 2; direction++)
                    channels.push_back({Monitor(), Noise(seeds(), codeword_loss)});
            }
        }
        cables.assign((delay + 1) * channels.size(), filled_with(CHAR_IDLE));
    }

    ~Fabric() { Verilated::threadContextp(context.get()); }

    // Before this the blocks drive their pins with whatever they started with, so the cables stay unplugged.
    void power_on(int reset_cycles) {
        const Beat idle = filled_with(CHAR_IDLE);
        for (int cycle = 0; cycle < reset_cycles; cycle++) {
            for (size_t link = 0; link < xpus.size(); link++) {
                drive_switch(link, idle);
                xpus[link]->reset_edge(idle);
            }
            for (Plane& plane : planes) plane.block->clock(true, plane.bus);
        }
        for (auto& xpu : xpus) xpu->link.rst = 0;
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
    std::vector<Plane> planes;
    std::vector<std::unique_ptr<Xpu>> xpus;
    std::vector<Channel> channels;
    Progress progress = {};
    News news;
    Records tap;
    bool tapping = false;
    Plane* accessing = nullptr;

  private:
    void step() {
        const uint64_t now = progress.now;
        Beat* entering = &cables[now % (delay + 1) * channels.size()];
        Beat* leaving = &cables[(now + 1) % (delay + 1) * channels.size()];
        for (size_t link = 0; link < xpus.size(); link++) {
            const size_t up = 2 * link, down = up + 1;
            xpus[link]->sample(entering[up]);
            memcpy(entering[down].data, pins[link].txd, BEAT_BYTES);
            entering[down].control = 0;
            memcpy(&entering[down].control, pins[link].txc, BEAT_BYTES / 8);
            drive_switch(link, arrive(up, leaving[up]));
            xpus[link]->clock(now, arrive(down, leaving[down]), news);
        }
        for (Plane& plane : planes) clock_switch(plane);
        progress.now++;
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

    void drive_switch(size_t link, const Beat& beat) {
        memcpy(pins[link].rxd, beat.data, BEAT_BYTES);
        memcpy(pins[link].rxc, &beat.control, BEAT_BYTES / 8);
    }

    void clock_switch(Plane& plane) {
        Bus& bus = plane.bus;
        const Bus before = bus;
        const bool reset = progress.now < plane.reset_until;
        if (reset) bus.awvalid = bus.wvalid = bus.arvalid = false;
        const bool irq = plane.block->clock(reset, bus);
        bus.awvalid = before.awvalid && (reset || !before.awready);
        bus.wvalid = before.wvalid && (reset || !before.wready);
        bus.arvalid = before.arvalid && (reset || !before.arready);
        if (accessing == &plane && before.answered && !reset) {
            progress.answered = true;
            progress.refused = before.refused;
            progress.value = before.read_data;
        }
        news.any |= irq && !plane.irq;
        plane.irq = irq;
    }

    const int ports;
    const uint64_t delay;
    std::vector<SwitchPins> pins;
    std::vector<Beat> cables;  // `delay + 1` cycles of every channel, as a ring
};

void move_out(Records& records, uint8_t* target) {
    memcpy(target, records.bytes.data(), records.bytes.size());
    records.bytes.clear();
}

}  // namespace

extern "C" {

Fabric* upn_new(SwitchBlock** blocks, int planes, int ports, uint64_t delay, double codeword_loss, uint64_t seed) {
    return new Fabric(blocks, planes, ports, delay, codeword_loss, seed);
}
void upn_delete(Fabric* fabric) { delete fabric; }
void upn_power_on(Fabric* fabric, int reset_cycles) { fabric->power_on(reset_cycles); }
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
    const auto& pin = fabric->xpus[link]->link.status;
    memcpy(target, &pin, std::min<uint64_t>(length, sizeof pin));
}

void upn_set_channel(Fabric* fabric, int channel, bool dark, double ber) {
    fabric->channels[channel].noise.change(fabric->progress.now, dark, ber);
}
void upn_usage(Fabric* fabric, int channel, uint64_t* target) {
    const Monitor& monitor = fabric->channels[channel].monitor;
    target[0] = monitor.wire_bytes;
    target[1] = monitor.line_bytes / BEAT_BYTES;
    target[2] = monitor.frames;
}

void upn_reset(Fabric* fabric, int plane, int cycles) {
    fabric->planes[plane].reset_until = fabric->progress.now + cycles;
}
bool upn_irq(Fabric* fabric, int plane) { return fabric->planes[plane].irq; }
void upn_begin_access(Fabric* fabric, int plane, uint32_t address, bool write, uint32_t value) {
    fabric->accessing = &fabric->planes[plane];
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
