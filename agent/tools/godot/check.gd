# Unlike --check-only, this runs with the project's autoloads known.
extends SceneTree

var checked := 0


func _initialize() -> void:
	var named := OS.get_cmdline_user_args()
	if named:
		check(named[0])
	else:
		walk("res://")
	print("kimi-agent: ", checked)
	quit()


func walk(folder: String) -> void:
	if FileAccess.file_exists(folder.path_join(".gdignore")):
		return
	for file in DirAccess.get_files_at(folder):
		if file.get_extension() in ["gd", "tscn", "tres"]:
			check(folder.path_join(file))
	for inner in DirAccess.get_directories_at(folder):
		if not inner.begins_with("."):
			walk(folder.path_join(inner))


func check(path: String) -> void:
	checked += 1
	ResourceLoader.load(path)
