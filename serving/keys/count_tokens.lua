-- An HAProxy filter that notes the token counts at the end of a reply, for the log.
-- It only looks on: each piece of the reply is passed on as it comes.

local TAIL_BYTES = 4096
-- Quotes in the model's own text are escaped, so that text cannot match.
local FIELDS = {
    ["txn.input"] = '.*[^\\]"prompt_tokens":%s*(%d+)',
    ["txn.cached"] = '.*[^\\]"cached_tokens":%s*(%d+)',
    ["txn.output"] = '.*[^\\]"completion_tokens":%s*(%d+)',
}

local Counter = { id = "count_tokens", flags = filter.FLT_CFG_FL_HTX }
Counter.__index = Counter

function Counter:new()
    return setmetatable({ tail = "" }, Counter)
end

function Counter:start_analyze(txn, channel)
    if channel:is_resp() then
        filter.register_data_filter(self, channel)
    end
end

-- A client may hang up as soon as it has the counts, so they are not left until the reply's end.
function Counter:http_payload(txn, message)
    self.tail = self.tail:sub(-TAIL_BYTES) .. (message:body() or "")
    if self.tail:find('"prompt_tokens"', 1, true) then
        for variable, pattern in pairs(FIELDS) do
            local count = self.tail:match("^" .. pattern)
            if count then
                txn:set_var(variable, count)
            end
        end
    end
end

core.register_filter("count_tokens", Counter, function(counter)
    return counter
end)
