extends SceneTree


func _initialize() -> void:
	var document := GLTFDocument.new()
	var state := GLTFState.new()
	var failure := document.append_from_file(OS.get_cmdline_user_args()[0], state)
	var scene: Node = null if failure else document.generate_scene(state)
	if scene == null:
		push_error("This is no glTF that Godot can load. Export it again.")
	else:
		var found := PackedStringArray()
		for kind in ["MeshInstance3D", "Light3D", "Camera3D"]:
			found.append("%d %s" % [scene.find_children("*", kind, true, false).size(), kind])
		found.append("%d materials" % state.get_materials().size())
		for player in scene.find_children("*", "AnimationPlayer", true, false):
			for title in player.get_animation_list().slice(0, 10):
				found.append("animation %s of %.1f s" % [title, player.get_animation(title).length])
		print("kimi-agent: ", ", ".join(found), ".")
		scene.free()
	quit()
