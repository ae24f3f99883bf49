// Positions along an axis, of the dtype POSITION_T.

// Sets `position` to the given one, counted from the front. False if it is out of range.
bool find_position(VALUE(POSITION_T) given, index length, out index position) {
    position = index(given);
    bool fits = VALUE(POSITION_T)(position) == given && (position < 0) == (given < 0);
    if (position < 0) position += length;
    return fits && position >= 0 && position < length;
}
