# Run with: opa test example_dags/policies
package patternops_test

import data.patternops

write := {
	"format": 1,
	"production": true,
	"identity": {"orchestrator": "airflow"},
	"action": "write",
	"write_mode": "replace",
	"destination": null,
	"columns": [{"name": "id", "classes": [], "mask": null}],
	"counts": {"written": 3},
}

publish := object.union(write, {
	"action": "publish",
	"destination": {"type": "files", "object": "daily.csv"},
})

reasons(facts, changes) := found if {
	found := patternops.deny with input as object.union(facts, changes)
}

test_an_ordinary_batch_is_allowed if {
	reasons(write, {}) == set()
	reasons(publish, {}) == set()
}

test_another_format_is_denied if count(reasons(write, {"format": 2})) == 1

test_contact_details_need_a_mask_or_a_class if {
	reasons(write, {"columns": [
		{"name": "work_email", "classes": [], "mask": null},
		{"name": "email", "classes": [], "mask": "hash"},
		{"name": "phone", "classes": ["pii"], "mask": null},
		{"name": "headphones", "classes": [], "mask": null},
	]}) == {"`work_email` needs a mask or a class"}
}

test_card_data_may_be_stored_but_not_put_in_a_file if {
	cards := {"columns": [{"name": "card", "classes": ["pci"], "mask": "partial"}]}
	reasons(write, cards) == set()
	reasons(publish, cards) == {"`card` is card data, and must not go to a file"}
}

test_only_an_orchestrator_publishes_in_production if {
	by_hand := {"identity": {"orchestrator": "local"}}
	reasons(publish, by_hand) == {"in production, only an orchestrator publishes"}
	reasons(object.union(publish, {"production": false}), by_hand) == set()
}

test_a_destination_is_not_emptied if {
	reasons(publish, {"counts": {"written": 0}}) == {"this would leave daily.csv empty"}
	reasons(publish, {"counts": {"written": 0}, "write_mode": "append"}) == set()
}
