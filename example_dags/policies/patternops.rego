# Each reason in `deny` stops the batch. docs/reference/policies.md describes the input.
package patternops

deny contains "this policy was written for format 1 of the input" if not input.format == 1

# Contact details are protected, whoever wrote the pipeline.
deny contains reason if {
	some column in input.columns
	regex.match(`(^|_)(email|phone)($|_)`, column.name)
	column.mask == null
	count(column.classes) == 0
	reason := sprintf("`%s` needs a mask or a class", [column.name])
}

# Card data stays out of files, even in a folder that is cleared for it.
deny contains reason if {
	input.destination.type == "files"
	some column in input.columns
	"pci" in column.classes
	reason := sprintf("`%s` is card data, and must not go to a file", [column.name])
}

deny contains "in production, only an orchestrator publishes" if {
	input.production
	input.action == "publish"
	input.identity.orchestrator == "local"
}

deny contains reason if {
	input.action == "publish"
	input.write_mode == "replace"
	input.counts.written == 0
	reason := sprintf("this would leave %s empty", [input.destination.object])
}
