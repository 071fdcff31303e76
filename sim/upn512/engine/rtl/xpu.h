// An xPU's end of one link: whole frames on one side, the Verilated link block on the other.
#pragma once

#include <deque>
#include <vector>

#include "Vxpu_link.h"
#include "channel.h"

// What hosts have not yet heard.
struct News {
    Records arrivals;
    std::vector<uint32_t> drained;
    uint64_t low_water = 0;
    bool any = false;
};

class Xpu {
  public:
    static constexpr int VCS = 2, REQUESTS = 0;

    Xpu(VerilatedContext* context, uint32_t number)
        : link(context, ("xpu" + std::to_string(number)).c_str()),
          pins(PORT_PINS(link, , "xpu_link.phy")),
          number(number) {
        link.clk = 0;
        link.rst = 1;
        link.s_axis_tvalid = link.credit_return_0 = link.credit_return_1 = link.ecc_inject = 0;
        link.eval();
    }

    void send(int vc, const uint8_t* frame, size_t length) {
        queues[vc].emplace_back(frame, frame + length);
        backlog[vc] += length;
    }

    void discard() {
        for (int vc = 0; vc < VCS; vc++) {
            queues[vc].clear();
            backlog[vc] = 0;
        }
    }

    void clock(uint64_t now, News& news) {
        if (replaced) return count_events();
        offer(news);
        const bool taken = link.s_axis_tvalid && link.s_axis_tready;
        link.credit_return_0 = holding ? 0 : give_back(REQUESTS);
        link.credit_return_1 = give_back(1);
        rising_edge(link, line_edges);
        if (taken) sent += BEAT_BYTES;
        if (link.m_axis_tvalid) take(now + 1, news);
        count_events();
    }

    Vxpu_link link;
    const PortPins pins;
    LineEdges line_edges;
    // With an xPU in RTL on this link, the block stands idle, and these are that xPU's pins.
    bool replaced = false;
    const void *status = &link.status, *events = &link.events;
    uint64_t backlog[VCS] = {}, counters[LINK_EVENTS] = {};
    bool holding = false, deaf = false, listed[VCS] = {};

  private:
    enum User { VC = 1, BAD = 2, CHARGED = 4 };

    void offer(News& news) {
        link.s_axis_tvalid = sent < sending.size() || start_frame(news);
        if (!link.s_axis_tvalid) return;
        const size_t left = sending.size() - sent;
        link.s_axis_tlast = left <= BEAT_BYTES;
        if (left >= BEAT_BYTES) {
            memcpy(&link.s_axis_tdata, &sending[sent], BEAT_BYTES);
            link.s_axis_tkeep = ALL_CONTROL;
        } else {
            memcpy(&link.s_axis_tdata, &sending[sent], left);
            link.s_axis_tkeep = (uint64_t{1} << left) - 1;
        }
    }

    bool start_frame(News& news) {
        for (int step = 1; step <= VCS; step++) {
            const int vc = (last_vc + step) % VCS;
            if (queues[vc].empty() || !(link.tx_room >> vc & 1)) continue;
            sending = std::move(queues[vc].front());
            queues[vc].pop_front();
            sent = 0;
            link.s_axis_tuser = last_vc = vc;
            const bool was_above = backlog[vc] > news.low_water;
            backlog[vc] -= sending.size();
            if (was_above && backlog[vc] <= news.low_water) {
                if (!listed[vc]) news.drained.push_back(number * VCS + vc);
                news.any = listed[vc] = true;
            }
            return true;
        }
        return false;
    }

    void take(uint64_t cycle, News& news) {
        const auto* data = reinterpret_cast<const uint8_t*>(&link.m_axis_tdata);
        const int count = link.m_axis_tlast ? __builtin_popcountll(link.m_axis_tkeep) : BEAT_BYTES;
        receiving.insert(receiving.end(), data, data + count);
        if (!link.m_axis_tlast) return;
        const uint64_t vc = link.m_axis_tuser & VC;
        if (link.m_axis_tuser & CHARGED) owed[vc] += (receiving.size() + CELL_BYTES - 1) / CELL_BYTES;
        if (!(link.m_axis_tuser & BAD) && !deaf) {
            news.arrivals.add({cycle, number, vc}, receiving);
            news.any = true;
        }
        receiving.clear();
    }

    uint32_t give_back(int vc) {
        const uint32_t cells = std::min<uint32_t>(owed[vc], MAX_FRAME_CELLS);
        owed[vc] -= cells;
        return cells;
    }

    void count_events() {
        uint64_t words[(LINK_EVENTS + 63) / 64] = {};
        memcpy(words, events, sizeof link.events);
        for (size_t word = 0; word < std::size(words); word++)
            for (uint64_t bits = words[word]; bits; bits &= bits - 1) counters[64 * word + __builtin_ctzll(bits)]++;
    }

    const uint32_t number;
    std::deque<std::vector<uint8_t>> queues[VCS];
    std::vector<uint8_t> sending, receiving;
    size_t sent = 0;
    int last_vc = VCS - 1;
    uint32_t owed[VCS] = {};
};
