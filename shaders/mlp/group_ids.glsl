// Which network of a bank a row asks for. Defines: ID_T; HAS_SLOTS.
struct Ids {
    address values, slots;
    index stride;
    int count;
};

// -1 for an id that is out of range.
int slot_of(Ids ids, index row) {
    VALUE(ID_T) id = LOAD(ID_T, ids.values, row * ids.stride);
    bool valid = id >= 0 && id < ids.count;
    int slot = valid ? int(id) : 0;
    if (HAS_SLOTS != 0) slot = LOAD(i32, ids.slots, slot);
    return valid ? slot : -1;
}
