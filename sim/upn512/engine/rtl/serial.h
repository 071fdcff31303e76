// One direction of a link between two PHYs: raw bits on the sender's clock.
#pragma once

#include <array>

#include "channel.h"

#if PHY_LANES
class SerialLine {
  public:
    // `rate` is the cycles of this line's clock in one of the core's. Each lane is late by its own few bits.
    SerialLine(uint64_t seed, double rate, uint64_t delay)
        : random(seed), rate(rate), words(std::llround(delay * rate) + 2) {
        for (int& bits : skew) bits = 1 + random() % 63;
    }

    void change(bool is_dark, double bit_error_rate) {
        dark = is_dark;
        ber = bit_error_rate;
        clean_bits = failures_before_success(random, ber);
    }

    // The edges of this clock in the next cycle of the core.
    int edges() {
        phase += rate;
        const int count = phase;
        phase -= count;
        return count;
    }

    // Move a word before an edge. The receiver's clock is recovered from the line, so it is the sender's.
    void carry(const PortPins& from, LineEdges& sender, const PortPins& to, LineEdges& receiver) {
        memcpy(&words[place], from.tx_serdes, sizeof(Word));
        place = (place + 1) % words.size();
        const Word &earlier = words[place], &later = words[(place + 1) % words.size()];
        Word word;
        for (int lane = 0; lane < PHY_LANES; lane++)
            word[lane] = earlier[lane] >> (64 - skew[lane]) | later[lane] << skew[lane];
        for (; clean_bits < 64 * PHY_LANES; clean_bits += 1 + failures_before_success(random, ber))
            word[clean_bits / 64] ^= uint64_t{1} << clean_bits % 64;
        clean_bits -= 64 * PHY_LANES;
        if (dark) word = {};
        memcpy(to.rx_serdes, &word, sizeof word);
        sender.push_back(from.tx_clk);
        receiver.push_back(to.rx_clk);
    }

  private:
    using Word = std::array<uint64_t, PHY_LANES>;

    std::mt19937_64 random;
    double rate, phase = 0, ber = 0;
    std::vector<Word> words;  // those in flight, as a ring
    size_t place = 0;
    int skew[PHY_LANES];
    uint64_t clean_bits = NEVER;
    bool dark = false;
};
#endif
